package group

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/group/record"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
)

// consumerProtocolType marks a classic group whose members are consumers.
const consumerProtocolType = "consumer"

// classicState is where a classic group is in a rebalance:
//
//	empty ──► preparing ──► completing ──► stable
//	  ▲         │   ▲           │            │
//	  └─────────┘   └───────────┴────────────┘
type classicState uint8

const (
	empty classicState = iota
	// preparing waits for every member's JoinGroup.
	preparing
	// completing waits for the leader's SyncGroup, and for that to commit.
	completing
	stable
)

func (s classicState) String() string {
	return [...]string{"Empty", "PreparingRebalance", "CompletingRebalance", "Stable"}[s]
}

type protocol = kmsg.JoinGroupRequestProtocol

// classicGroup is a group on the JoinGroup and SyncGroup protocol. The zero value
// is an empty one, which is also what a group with nothing but offsets is.
type classicGroup struct {
	state classicState
	// since is the wall time of the last change of state, or 0.
	since                          int64
	generation                     int32
	protocolType, protocol, leader string

	members    map[string]*classicMember
	byInstance map[string]*classicMember
	// support counts the members that offer each protocol.
	support map[string]int
	// pendingMembers has the member IDs that were given out with MEMBER_ID_REQUIRED and not used yet, and when
	// each expires.
	pendingMembers map[string]time.Time
	// joined counts the members whose JoinGroup is parked.
	joined int
	// bytes is the sum of the members' sizes, and pendingMemberBytes the size of pendingMembers.
	bytes, pendingMemberBytes int

	// phaseEnds is the deadline for joining while preparing, and afterwards for syncing.
	phaseEnds time.Time
	// initialDelayEnds is set while the first rebalance waits out group.initial.rebalance.delay.ms, and is the
	// latest end of that wait. newMemberAdded says that a member joined during the current delay, which
	// extends the wait.
	initialDelayEnds time.Time
	newMemberAdded   bool
}

type classicMember struct {
	id               string
	instanceID       *string
	client           coordination.Client
	sessionMillis    int32
	rebalanceMillis  int32
	protocols        []protocol
	assignment       []byte
	expires          time.Time
	join, sync       *coordination.Call
	isNew, needsSync bool
	// bytes is the size at which the group counts the member, and loadedBytes the one
	// that it had in the log, if it came from there.
	bytes, loadedBytes int
}

func metadataFor(protocols []protocol, name string) []byte {
	for _, p := range protocols {
		if p.Name == name {
			return p.Metadata
		}
	}
	return nil
}

func sameProtocols(a, b []protocol) bool {
	return slices.EqualFunc(a, b, func(p, q protocol) bool { return p.Name == q.Name && bytes.Equal(p.Metadata, q.Metadata) })
}

// add puts in a member that has no protocols yet. It counts as memory once setProtocols has followed.
func (cg *classicGroup) add(m *classicMember) {
	if cg.members == nil {
		cg.members, cg.byInstance, cg.support = map[string]*classicMember{}, map[string]*classicMember{}, map[string]int{}
	}
	cg.members[m.id] = m
	if m.instanceID != nil {
		cg.byInstance[*m.instanceID] = m
	}
}

// removePendingMember forgets a pending member ID, and reports whether there was one.
func (cg *classicGroup) removePendingMember(id string) bool {
	_, found := cg.pendingMembers[id]
	if found {
		delete(cg.pendingMembers, id)
		cg.pendingMemberBytes -= entryBytes + len(id)
	}
	return found
}

// remove takes a member out, and answers its parked requests with code.
func (cg *classicGroup) remove(m *classicMember, code messages.Code) {
	cg.takeJoin(m).Answer(code)
	m.takeSync().Answer(code)
	delete(cg.members, m.id)
	if m.instanceID != nil {
		delete(cg.byInstance, *m.instanceID)
	}
	cg.setProtocols(m, nil)
	cg.bytes, m.bytes = cg.bytes-m.bytes, 0
}

func (cg *classicGroup) setProtocols(m *classicMember, protocols []protocol) {
	for _, p := range protocols {
		cg.support[p.Name]++
	}
	for _, p := range m.protocols {
		addCount(cg.support, p.Name, -1)
	}
	m.protocols = protocols
	cg.bytes += m.size() - m.bytes
	m.bytes = m.size()
}

// takeJoin unparks a member's JoinGroup, if it has one.
func (cg *classicGroup) takeJoin(m *classicMember) *coordination.Call {
	call := m.join
	m.join = nil
	if call != nil {
		cg.joined--
	}
	return call
}

func (m *classicMember) takeSync() *coordination.Call {
	call := m.sync
	m.sync = nil
	return call
}

// member finds the member that a request comes from.
func (cg *classicGroup) member(id string, instanceID *string) (*classicMember, messages.Code) {
	m := cg.members[id]
	if instanceID != nil {
		m = cg.byInstance[*instanceID]
		if m != nil && m.id != id {
			return nil, kerr.FencedInstanceID.Code
		}
	}
	if m == nil {
		return nil, kerr.UnknownMemberID.Code
	}
	return m, 0
}

// memberOf is member for a request that also names a generation.
func (cg *classicGroup) memberOf(generation int32, id string, instanceID *string) (*classicMember, messages.Code) {
	m, code := cg.member(id, instanceID)
	if code == 0 && generation != cg.generation {
		return nil, kerr.IllegalGeneration.Code
	}
	return m, code
}

// supports reports whether a member with these protocols could work with the others.
func (cg *classicGroup) supports(protocolType string, protocols []protocol) bool {
	if cg.state == empty {
		return protocolType != "" && len(protocols) > 0
	}
	return protocolType == cg.protocolType && slices.ContainsFunc(protocols, cg.common)
}

func (cg *classicGroup) common(p protocol) bool { return cg.support[p.Name] == len(cg.members) }

// selectProtocol gives the protocol that most members prefer, among those that all of them offer. The leader's order
// of preference breaks a tie. The group must have a leader.
func (cg *classicGroup) selectProtocol() string {
	choices := slices.DeleteFunc(slices.Clone(cg.members[cg.leader].protocols), func(p protocol) bool { return !cg.common(p) })
	if len(choices) == 1 {
		return choices[0].Name
	}
	votes := map[string]int{}
	for _, m := range cg.members {
		if i := slices.IndexFunc(m.protocols, cg.common); i >= 0 {
			votes[m.protocols[i].Name]++
		}
	}
	best, most := "", 0
	for _, p := range choices {
		if votes[p.Name] > most {
			best, most = p.Name, votes[p.Name]
		}
	}
	return best
}

// subscriptions reads the subscribed topics from the members' metadata. known is false unless they are all
// consumers.
func (cg *classicGroup) subscriptions() (topics map[string]bool, known bool) {
	topics = map[string]bool{}
	for _, m := range cg.members {
		// Every version of a consumer's metadata starts with a version and the topics.
		r := kbin.Reader{Src: metadataFor(m.protocols, cg.protocol)}
		r.Int16()
		for range r.ArrayLen() {
			topics[r.String()] = true
		}
		if !r.Ok() || cg.protocolType != consumerProtocolType {
			return nil, false
		}
	}
	return topics, true
}

// snapshot gives the record of the current generation, with these assignments.
func (cg *classicGroup) snapshot(assignments map[string][]byte, unixMilli int64) *kmsg.GroupMetadataValue {
	value := &kmsg.GroupMetadataValue{
		Version: 3, ProtocolType: cg.protocolType, Generation: cg.generation, CurrentStateTimestamp: unixMilli,
	}
	if len(cg.members) > 0 {
		value.Protocol, value.Leader = new(cg.protocol), new(cg.leader)
	}
	for _, m := range sortedValues(cg.members) {
		value.Members = append(value.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.id, InstanceID: m.instanceID, ClientID: m.client.ID, ClientHost: m.client.Host,
			RebalanceTimeoutMillis: m.rebalanceMillis, SessionTimeoutMillis: m.sessionMillis,
			Subscription: metadataFor(m.protocols, cg.protocol), Assignment: assignments[m.id],
		})
	}
	return value
}

// restoreClassic rebuilds the live group from its stored record. A record with members and no leader means
// that the group must rebalance.
func (c *coordinator) restoreClassic(g *group) {
	g.classic = classicGroup{}
	cg, v := &g.classic, g.stored
	if v == nil || g.consumer != nil {
		return
	}
	cg.since, cg.generation = v.CurrentStateTimestamp, v.Generation
	cg.protocolType, cg.protocol, cg.leader = v.ProtocolType, orEmpty(v.Protocol), orEmpty(v.Leader)
	for _, s := range v.Members {
		m := &classicMember{
			id: s.MemberID, instanceID: s.InstanceID, client: coordination.Client{ID: s.ClientID, Host: s.ClientHost},
			sessionMillis: s.SessionTimeoutMillis, rebalanceMillis: s.RebalanceTimeoutMillis,
			// Without copies, one member would keep the whole record in memory after it is replaced.
			assignment: bytes.Clone(s.Assignment),
		}
		cg.add(m)
		cg.setProtocols(m, []protocol{{Name: cg.protocol, Metadata: bytes.Clone(s.Subscription)}})
		m.loadedBytes = m.bytes
		c.renewSession(g, m)
		cg.state = stable
	}
	if cg.state == stable && (cg.members[cg.leader] == nil || len(cg.members) > int(c.view.Settings.GroupMaxSize)) {
		c.rebalance(g, "the group came from the consumer protocol, or is above group.max.size")
	}
}

// renewSession restarts a member's session. A new member has newMemberTimeout instead, until its first join
// is answered.
func (c *coordinator) renewSession(g *group, m *classicMember) {
	if !m.isNew {
		m.expires = c.after(g, millis(m.sessionMillis))
	}
}

func (c *coordinator) enter(g *group, state classicState) {
	g.classic.state, g.classic.since = state, c.now.UnixMilli
}

// storable reports whether the strings fit in every record.
func storable(strings ...string) bool {
	return !slices.ContainsFunc(strings, func(s string) bool { return len(s) > record.MaxString })
}
