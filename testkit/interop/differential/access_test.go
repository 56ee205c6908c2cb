//go:build integration

package differential

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/kafkaapi"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/rights"
	config "github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/wire/wiretest"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

// securedSettings make the script's own connection a super user. The rig's user
// has only the rights that ACLs give it.
var securedSettings = []string{"authorizer.class.name=" + config.StandardAuthorizer, "super.users=User:ANONYMOUS", "bootstrap.user="}

const (
	onTopic       = kmsg.ACLResourceTypeTopic
	onGroup       = kmsg.ACLResourceTypeGroup
	onTransaction = kmsg.ACLResourceTypeTransactionalId
	onCluster     = kmsg.ACLResourceTypeCluster
)

type acl = kmsg.CreateACLsRequestCreation

// allow gives the rig's user a right on all that begins with a prefix.
func allow(op kmsg.ACLOperation, resource kmsg.ACLResourceType, prefix string) acl {
	a := acl{
		ResourceType: resource, ResourceName: prefix, ResourcePatternType: kmsg.ACLResourcePatternTypePrefixed,
		Principal: "User:" + rig.User, Host: "*", Operation: op, PermissionType: kmsg.ACLPermissionTypeAllow,
	}
	if resource == onCluster {
		a.ResourceName, a.ResourcePatternType = rights.ClusterResource, kmsg.ACLResourcePatternTypeLiteral
	}
	return a
}

func anyACL(version int16) *kmsg.DescribeACLsRequest {
	return &kmsg.DescribeACLsRequest{
		Version: version, ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}
}

// setACLs puts these in place of all others. The last to be made is a marker, which
// tells when the broker's copy has them all.
func (s *session) setACLs(acls ...acl) {
	s.post(&kmsg.DeleteACLsRequest{Version: 3, Filters: []kmsg.DeleteACLsRequestFilter{{
		ResourceType: kmsg.ACLResourceTypeAny, ResourcePatternType: kmsg.ACLResourcePatternTypeAny,
		Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
	}}})()
	marker := allow(kmsg.ACLOperationDescribe, onGroup, fmt.Sprint("marker-", len(s.steps)))
	if codes := wiretest.Codes(s.post(&kmsg.CreateACLsRequest{Version: 3, Creations: append(slices.Clone(acls), marker)})()); codes != nil {
		s.t.Fatalf("%s refuses the ACLs with %v", s.product, codes)
	}
	filter := anyACL(3)
	filter.ResourceName = &marker.ResourceName
	until(s.connection, filter, func(r *kmsg.DescribeACLsResponse) bool { return len(r.Resources) > 0 })
}

func upsertion(user, password string, m rights.Mechanism, iterations int32) kmsg.AlterUserSCRAMCredentialsRequestUpsertion {
	salt := []byte("salt")
	salted, _ := m.SaltPassword(password, salt, iterations) // An unknown mechanism is the broker's to refuse.
	return kmsg.AlterUserSCRAMCredentialsRequestUpsertion{Name: user, Mechanism: int8(m), Iterations: iterations, Salt: salt, SaltedPassword: salted}
}

// signIn gives a connection of the rig's user.
func (s *session) signIn() *connection {
	s.post(&kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		upsertion(rig.User, rig.Password, rights.ScramSHA256, rights.MinIterations),
	}})()
	c := &connection{session: s, address: s.cluster.Broker(1).Secured["SASL_PLAINTEXT"]}
	s.t.Cleanup(c.hangUp)
	_, port, _ := strings.Cut(c.address, ":")
	s.names.aliases["port"+port] = "secured port"
	c.authenticate()
	return c
}

func (c *connection) authenticate() {
	s := c.session
	c.post(&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"})()
	if codes := wiretest.Codes(c.post(&kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("\x00" + rig.User + "\x00" + rig.Password)})()); codes != nil {
		s.t.Fatalf("%s refuses the sign-in with %v", s.product, codes)
	}
}

// probe compares the whole of a refusal. Of any other answer it compares only what the
// client is told that it may do, since a sample's other faults are not the point here.
func (c *connection) probe(label string, request kmsg.Request) {
	response := c.ask(label, request)
	if response == nil {
		c.session.t.Errorf("%s hung up on %s v%d, %s", c.session.product, kmsg.NameForKey(request.Key()), request.GetVersion(), label)
		c.authenticate()
		return
	}
	fields := c.session.steps[len(c.session.steps)-1].fields
	if !wiretest.Denied(response) {
		maps.DeleteFunc(fields, func(path, _ string) bool {
			return path != "connection" && !strings.HasSuffix(path, "AuthorizedOperations")
		})
	}
	fields["denied"] = fmt.Sprint(wiretest.Denied(response))
}

// walk sends a sample of every API, in every version or only the newest.
func (c *connection) walk(label string, about wiretest.Subject, everyVersion bool) {
	for _, api := range kafkaapi.APIs() {
		for version := range versions(api.Key) {
			switch api.Key {
			case kmsg.SASLHandshake, kmsg.SASLAuthenticate, kmsg.ApiVersions:
			case kmsg.DeleteTopics, kmsg.CreateTopics, kmsg.UnregisterBroker: // these would change what follows
			default:
				if everyVersion && version >= kafkaOldest[api.Key] || version == api.Max {
					c.probe(label, wiretest.Sample(api.Key, version, about))
				}
			}
		}
	}
}

var operations = []kmsg.ACLOperation{
	kmsg.ACLOperationRead, kmsg.ACLOperationWrite, kmsg.ACLOperationCreate, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter,
	kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs, kmsg.ACLOperationAlterConfigs,
}

// withRights has each API asked by a client with one right at a time, and with none.
func withRights(s *session) {
	s.awaitTransactions()
	user, hidden := s.signIn(), s.createTopic("hidden", 1)
	acls := []acl{allow(kmsg.ACLOperationAll, onGroup, "open"), allow(kmsg.ACLOperationAll, onTransaction, "open")}
	prefix := func(op kmsg.ACLOperation) string { return strings.ToLower(op.String()) + "." }
	for _, op := range operations {
		acls = append(acls, allow(op, onTopic, prefix(op)), allow(op, onGroup, prefix(op)), allow(op, onTransaction, prefix(op)))
	}
	s.setACLs(acls...)
	subject := func(t topic, group, id string) wiretest.Subject {
		return wiretest.Subject{Topic: t.name, TopicID: t.id, Group: group, TransactionalID: id}
	}
	user.walk("no right", subject(hidden, "hidden", "hidden"), true)
	user.walk("no right on the topic", subject(hidden, "open", "open"), true)
	user.walk("no right on a missing topic", subject(missing, "open", "open"), true)
	user.walk("no right on the group", subject(hidden, "hidden", "open"), false)
	makeAndDelete(user, "no right", hidden, true)
	makeAndDelete(user, "no right on a missing topic", missing, true)
	for _, op := range operations {
		made, absent := s.createTopic(prefix(op)+"made", 1), topic{prefix(op) + "absent", missing.id}
		user.walk(prefix(op)+" on the topic", subject(made, "open", "open"), false)
		user.walk(prefix(op)+" on a missing topic", subject(absent, "open", "open"), false)
		user.walk(prefix(op)+" on the rest", subject(hidden, prefix(op), prefix(op)), false)
		user.probe(prefix(op)+" for a transaction's coordinator", &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorType: 1, CoordinatorKeys: []string{prefix(op)}})
		user.probe(prefix(op)+" on first use", metadataRequest(12, true, prefix(op)+"first"))
		makeAndDelete(user, prefix(op)+" on the topic", made, false)
		makeAndDelete(user, prefix(op)+" on a missing topic", absent, false)
	}
	for _, op := range append(operations, kmsg.ACLOperationClusterAction, kmsg.ACLOperationIdempotentWrite) {
		label := prefix(op) + " on the cluster"
		s.setACLs(allow(op, onCluster, ""))
		user.walk(label, subject(hidden, "hidden", "hidden"), false)
		user.probe(label, &kmsg.MetadataRequest{Version: 10, Topics: []kmsg.MetadataRequestTopic{}, IncludeClusterAuthorizedOperations: true})
		user.probe(label, describeRequest(4, kmsg.ConfigResourceTypeBroker, "1", "num.partitions"))
		user.probe(label, &kmsg.IncrementalAlterConfigsRequest{Resources: []kmsg.IncrementalAlterConfigsRequestResource{{ResourceType: kmsg.ConfigResourceTypeBroker}}})
		user.probe(label, kmsg.NewPtrInitProducerIDRequest())
		user.probe(label, &kmsg.UnregisterBrokerRequest{BrokerID: 9})
		makeAndDelete(user, label, topic{prefix(op) + "by-cluster", missing.id}, false)
	}
}

func makeAndDelete(user *connection, label string, t topic, everyVersion bool) {
	for _, key := range []kmsg.Key{kmsg.CreateTopics, kmsg.DeleteTopics} {
		for version := range versions(key) {
			if everyVersion || version == kafkaapi.Lookup(key.Int16()).Max {
				user.probe(label, wiretest.Sample(key, version, wiretest.Subject{Topic: t.name}))
			}
		}
	}
	user.probe(label+" by ID", &kmsg.DeleteTopicsRequest{Version: 6, TimeoutMillis: 30_000, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: t.id}}})
}

// partialRights compares the whole answers to requests that are allowed in part.
func partialRights(s *session) {
	s.awaitTransactions()
	user, mine, theirs := s.signIn(), s.createTopic("mine", 1), s.createTopic("theirs", 1)
	reader := s.member(9, "mine")
	for _, t := range []topic{mine, theirs} {
		s.write(t, 0, plain(1))
		s.post(reader.commitRequest(t, 0, 1))()
	}
	s.post(s.member(9, "theirs").commitRequest(mine, 0, 1))()
	own, other := s.transactor(4, "mine"), s.transactor(4, "theirs")
	s.post(own.addRequest(mine, theirs))()
	all := kmsg.ACLOperationAll
	acls := []acl{allow(all, onTopic, "mine"), allow(all, onGroup, "mine"), allow(all, onTransaction, "mine"), allow(kmsg.ACLOperationCreate, onTopic, "blind")}
	s.setACLs(acls...)

	both := func(key kmsg.Key, t topic) kmsg.Request {
		return wiretest.Sample(key, kafkaapi.Lookup(key.Int16()).Max, wiretest.Subject{Topic: t.name, TopicID: t.id})
	}
	produce := both(kmsg.Produce, theirs).(*kmsg.ProduceRequest)
	produce.Topics = append(produce.Topics, both(kmsg.Produce, mine).(*kmsg.ProduceRequest).Topics...)
	user.ask("two topics", produce)
	user.ask("all topics", &kmsg.MetadataRequest{Version: 12, IncludeTopicAuthorizedOperations: true})
	user.ask("two topics", metadataRequest(12, true, "mine", "theirs", coordination.Groups.Topic))
	user.ask("by ID", &kmsg.MetadataRequest{Version: 12, Topics: []kmsg.MetadataRequestTopic{{TopicID: mine.id}, {TopicID: theirs.id}, {TopicID: missing.id}}})
	user.ask("all topics", &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 10})
	user.ask("all groups", &kmsg.ListGroupsRequest{Version: 5})
	user.ask("two groups", &kmsg.DescribeGroupsRequest{Version: 6, Groups: []string{reader.group, "theirs"}, IncludeAuthorizedOperations: true})
	user.ask("two groups", &kmsg.FindCoordinatorRequest{Version: 4, CoordinatorKeys: []string{"theirs", "mine"}})
	for version := range versions(kmsg.OffsetFetch) {
		user.ask("two topics", offsetFetchRequest(version, reader.group, []topic{mine, theirs}))
		user.ask("only a hidden topic", offsetFetchRequest(version, reader.group, []topic{theirs}))
		if version >= 2 {
			user.ask("all topics", offsetFetchRequest(version, reader.group, nil))
		}
	}
	commit := reader.commitRequest(theirs, 0, 5)
	commit.Topics = append(commit.Topics, reader.commitRequest(mine, 0, 5).Topics...)
	user.ask("two topics", commit)
	s.ask("after a commit of two topics", offsetFetchRequest(9, reader.group, nil))
	user.ask("all transactions", &kmsg.ListTransactionsRequest{Version: 1, DurationFilterMillis: -1})
	user.ask("two transactions", &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{own.id, other.id}})
	user.ask("three topics", own.addRequest(mine, theirs, topic{name: "mine-missing"}))
	user.ask("settings that the maker may not see", &kmsg.CreateTopicsRequest{
		Version: 7, TimeoutMillis: 30_000, Topics: []kmsg.CreateTopicsRequestTopic{newTopic("blind", 1, 1), newTopic("theirs-too", 1, 1)},
	})
	user.probe("a writer of some topic", kmsg.NewPtrInitProducerIDRequest())

	member := s.consumer(1, "mine-pattern", "only", mine)
	join := member.beat()
	join.SubscribedTopicNames, join.SubscribedTopicRegex = nil, new("mine|theirs")
	joined := until(user, join, func(r *kmsg.ConsumerGroupHeartbeatResponse) bool {
		return r.Assignment != nil && len(r.Assignment.Topics) > 0
	})
	joined.MemberEpoch = 0
	s.note("a pattern matches only what its member may describe", join, joined)
	member = s.consumer(1, "mine-wide", "only", theirs)
	until(s.connection, member.beat(), func(r *kmsg.ConsumerGroupHeartbeatResponse) bool {
		return r.Assignment != nil && len(r.Assignment.Topics) > 0
	})
	user.ask("a group with a hidden topic", &kmsg.ConsumerGroupDescribeRequest{Version: 1, Groups: []string{member.group}})

	fetch := fetchRequest(17, mine, 2)
	fetch.SessionEpoch, fetch.MaxWaitMillis = 0, 0
	fetch.SessionID = user.ask("a session", fetch).(*kmsg.FetchResponse).SessionID
	fetch.SessionEpoch, fetch.Topics = 1, nil
	denial := allow(kmsg.ACLOperationRead, onTopic, "mi")
	denial.Principal, denial.Host, denial.PermissionType = "User:*", "127.0.0.0/8", kmsg.ACLPermissionTypeDeny
	s.setACLs(append(acls, denial)...)
	user.ask("an idle session after a denial", fetch)
	user.ask("a denial implies no other", &kmsg.MetadataRequest{Version: 12, IncludeTopicAuthorizedOperations: true})
	denial.Operation = kmsg.ACLOperationWrite
	s.setACLs(append(acls, denial)...)
	user.probe("a writer whom a shorter prefix denies", kmsg.NewPtrInitProducerIDRequest())
}
