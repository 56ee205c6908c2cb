package kafkaapi

import (
	"bytes"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/loglimit"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/coordination"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/table"
	"github.com/troupe-mq/troupe/messages/wire/wiretest"
)

// kafkaAsks is what Kafka asks of a client that sends an API's sample: each of the
// rights, as RESOURCE:OPERATION. It is written apart from the rules, to check them.
var kafkaAsks = map[kmsg.Key]string{
	kmsg.ApiVersions: "", kmsg.SASLHandshake: "", kmsg.SASLAuthenticate: "", kmsg.DescribeCluster: "",
	// These two answer anyone, with what the client may see.
	kmsg.ListGroups: "", kmsg.ListTransactions: "",

	kmsg.Produce:                 "topic:write",
	kmsg.Fetch:                   "topic:read",
	kmsg.ListOffsets:             "topic:describe",
	kmsg.Metadata:                "topic:describe",
	kmsg.DescribeTopicPartitions: "topic:describe",
	kmsg.OffsetForLeaderEpoch:    "topic:describe",
	kmsg.DescribeProducers:       "topic:read",
	kmsg.DeleteRecords:           "topic:delete",
	kmsg.CreateTopics:            "topic:create",
	kmsg.DeleteTopics:            "topic:delete topic:describe",
	kmsg.CreatePartitions:        "topic:alter",
	kmsg.DescribeConfigs:         "topic:describe-configs",
	kmsg.AlterConfigs:            "topic:alter-configs",
	kmsg.IncrementalAlterConfigs: "topic:alter-configs",

	kmsg.FindCoordinator:        "group:describe",
	kmsg.JoinGroup:              "group:read",
	kmsg.SyncGroup:              "group:read",
	kmsg.Heartbeat:              "group:read",
	kmsg.LeaveGroup:             "group:read",
	kmsg.ConsumerGroupHeartbeat: "group:read topic:describe",
	kmsg.DescribeGroups:         "group:describe",
	kmsg.ConsumerGroupDescribe:  "group:describe",
	kmsg.DeleteGroups:           "group:delete",
	kmsg.OffsetCommit:           "group:read topic:read",
	kmsg.OffsetFetch:            "group:describe topic:describe",
	kmsg.OffsetDelete:           "group:delete topic:read",

	kmsg.InitProducerID:       "transactional-id:write",
	kmsg.AddPartitionsToTxn:   "transactional-id:write topic:write",
	kmsg.AddOffsetsToTxn:      "transactional-id:write group:read",
	kmsg.TxnOffsetCommit:      "transactional-id:write group:read topic:read",
	kmsg.EndTxn:               "transactional-id:write",
	kmsg.DescribeTransactions: "transactional-id:describe",

	kmsg.WriteTxnMarkers:              "cluster:alter",
	kmsg.ElectLeaders:                 "cluster:alter",
	kmsg.AlterPartitionAssignments:    "cluster:alter",
	kmsg.UnregisterBroker:             "cluster:alter",
	kmsg.CreateACLs:                   "cluster:alter",
	kmsg.DeleteACLs:                   "cluster:alter",
	kmsg.AlterUserSCRAMCredentials:    "cluster:alter",
	kmsg.DescribeLogDirs:              "cluster:describe",
	kmsg.ListPartitionReassignments:   "cluster:describe",
	kmsg.DescribeACLs:                 "cluster:describe",
	kmsg.DescribeUserSCRAMCredentials: "cluster:describe",
	kmsg.ListConfigResources:          "cluster:describe-configs",
	kmsg.DescribeClientQuotas:         "cluster:describe-configs",
	kmsg.AlterClientQuotas:            "cluster:alter-configs",
}

// kafkaAlsoTakes has the rights that do in place of those above.
var kafkaAlsoTakes = map[kmsg.Key]string{
	kmsg.CreateTopics: "cluster:create", kmsg.DeleteTopics: "cluster:delete",
	kmsg.OffsetForLeaderEpoch: "cluster:cluster-action", kmsg.WriteTxnMarkers: "cluster:cluster-action",
}

const (
	billing   = "User:billing"
	unasked   = "unasked"
	allowACL  = kmsg.ACLPermissionTypeAllow
	denyACL   = kmsg.ACLPermissionTypeDeny
	everyKind = "topic:all group:all transactional-id:all cluster:all"
)

var (
	enforcing = map[string]string{"authorizer.class.name": settings.StandardAuthorizer}
	sampled   = wiretest.Subject{Topic: "t", TopicID: messages.UUID{1}, Group: "g", TransactionalID: "x"}
)

// aclsOf makes ACLs on what the samples name.
func aclsOf(t testing.TB, permission kmsg.ACLPermissionType, granted string) (acls []rights.ACL) {
	names := map[string]string{"topic": sampled.Topic, "group": sampled.Group, "transactional-id": sampled.TransactionalID, "cluster": rights.ClusterResource}
	for right := range strings.FieldsSeq(granted) {
		kind, operation, _ := strings.Cut(right, ":")
		resource, err := kmsg.ParseACLResourceType(kind)
		same(t, right, err, nil)
		op, err := kmsg.ParseACLOperation(operation)
		same(t, right, err, nil)
		acls = append(acls, rights.ACL{
			Resource: resource, Pattern: kmsg.ACLResourcePatternTypeLiteral, Name: names[kind], Principal: billing, Host: "*", Operation: op, Permission: permission,
		})
	}
	return acls
}

func (b *backend) setAccess(access metadata.Access) {
	view := b.View()
	image := *view.Image
	image.Access = access
	image.Position.Sequence++
	b.view.Store(view.Next(metadata.NewImage(image)))
}

// watched is a broker whose actors note what they are asked, and refuse it. Each knows
// of one thing, named unasked, that no sample names.
type watched struct {
	*bench
	asked []string
}

func newWatched(t *testing.T) *watched {
	w := &watched{bench: newBench(t, enforcing)}
	w.gateway = New(Config{Backend: w, Runtime: w.kit.Runtime()})
	for _, name := range []string{sampled.Topic, unasked, coordination.Groups.Topic, coordination.Transactions.Topic} {
		w.addTopic(name, nil, 1)
	}
	return w
}

func (w *watched) Replica(messages.PartitionID) messages.Mailbox          { return w }
func (w *watched) Coordinator(*coordination.Kind, int32) messages.Mailbox { return w }

func (w *watched) Send(message any) {
	call, _ := message.(*coordination.Call)
	if call == nil {
		w.asked = append(w.asked, fmt.Sprintf("%T", message))
		message.(messages.Aborter).Abort()
		return
	}
	response := call.Request.ResponseKind()
	switch r := response.(type) {
	case *kmsg.ListGroupsResponse:
		r.Groups = []kmsg.ListGroupsResponseGroup{{Group: unasked}}
	case *kmsg.ListTransactionsResponse:
		r.TransactionStates = []kmsg.ListTransactionsResponseTransactionState{{TransactionalID: unasked}}
	case *kmsg.OffsetFetchResponse, *kmsg.OffsetDeleteResponse:
		// Kafka too asks the coordinator about the group when it refuses all the topics.
		if text := fmt.Sprintf("%+v", call.Request); strings.Contains(text, "Partitions:") || !strings.Contains(text, "Topics:[]") {
			w.asked = append(w.asked, text)
		}
		response = Refusal(call.Request, 0)
	default:
		w.asked, response = append(w.asked, fmt.Sprintf("%T", call.Request)), nil
	}
	call.Reply.Send(response)
}

// try sends one request on a new connection. It gives the response, if there is one,
// and what the request had the rest of the broker do.
func (w *watched) try(origin Origin, request kmsg.Request) (response kmsg.Response, frame []byte, acts []string) {
	w.asked, w.admins, w.allocations = nil, nil, nil
	origin.Listener, origin.Host = testListener, "/10.0.0.1"
	c := w.connectAs(origin)
	defer c.conn.Close()
	c.send(request)
	for _, call := range w.admins {
		w.asked = append(w.asked, "the controller")
		call.reply(nil, kerr.RequestTimedOut.Code)
	}
	for _, reply := range w.allocations {
		w.asked = append(w.asked, "the controller")
		reply(0, 1, 0)
	}
	w.kit.Settle()
	if len(c.frames) == 0 {
		same(w.t, "a connection without an answer is closed", c.closed != nil, true)
		return nil, nil, w.asked
	}
	frame = c.frames[0]
	return next[kmsg.Response](c), frame, w.asked
}

func eachVersion(t *testing.T, test func(t *testing.T, w *watched, key kmsg.Key, version int16)) {
	for _, api := range APIs() {
		for version := api.Min; version <= api.Max; version++ {
			t.Run(fmt.Sprint(api.Key.Name(), " ", version), func(t *testing.T) { test(t, newWatched(t), api.Key, version) })
		}
	}
}

func TestNoAPIServesAClientThatHasNotSignedIn(t *testing.T) {
	eachVersion(t, func(t *testing.T, w *watched, key kmsg.Key, version int16) {
		// The ACLs would let anybody do anything.
		acls := aclsOf(t, allowACL, everyKind)
		for i := range acls {
			acls[i].Principal = "User:*"
		}
		w.setAccess(metadata.Access{ACLs: table.Of(acls...)})
		sasl := &settings.SASL{Mechanisms: []string{"PLAIN"}, MaxFrame: 1 << 20, Timeout: settings.Forever}
		response, _, acts := w.try(Origin{SASL: sasl}, wiretest.Sample(key, version, sampled))
		same(t, "acts", fmt.Sprint(acts), "[]")
		if key != kmsg.ApiVersions && key != kmsg.SASLHandshake && key != kmsg.SASLAuthenticate && response != nil {
			t.Errorf("it was answered with %+v", response)
		}
	})
}

func TestEveryAPINeedsWhatKafkaAsksAndNoMore(t *testing.T) {
	eachVersion(t, func(t *testing.T, w *watched, key kmsg.Key, version int16) {
		try := func(when string, wantDenied bool, acls ...[]rights.ACL) {
			t.Helper()
			w.setAccess(metadata.Access{ACLs: table.Of(slices.Concat(acls...)...)})
			response, frame, acts := w.try(Origin{Principal: billing}, wiretest.Sample(key, version, sampled))
			// Before version 3, DescribeLogDirs refuses with an empty list.
			dirs, isDirs := response.(*kmsg.DescribeLogDirsResponse)
			switch {
			case response == nil:
				t.Errorf("%s, the connection was closed", when)
			case (wiretest.Denied(response) || isDirs && len(dirs.Dirs) == 0) != wantDenied:
				t.Errorf("%s, the answer is %+v", when, response)
			case wantDenied && acts != nil:
				t.Errorf("%s, it was refused, yet asked %v", when, acts)
			case bytes.Contains(frame, []byte(unasked)) && !strings.Contains(kafkaAsks[key], "cluster:"):
				t.Errorf("%s, the answer tells of what the client may not see: %+v", when, response)
			}
		}
		needs, instead := kafkaAsks[key], kafkaAlsoTakes[key]
		try("with no right", needs != "")
		try("with "+needs, false, aclsOf(t, allowACL, needs))
		if instead != "" {
			try("with "+instead, false, aclsOf(t, allowACL, instead))
		}
		for right := range strings.FieldsSeq(needs) {
			try("with all but "+right, true, aclsOf(t, allowACL, everyKind), aclsOf(t, denyACL, right+" "+instead))
		}
	})
}

// Two brokers that differ only in whether a topic has the name must answer alike.
func TestNoRefusalTellsWhetherATopicExists(t *testing.T) {
	eachVersion(t, func(t *testing.T, w *watched, key kmsg.Key, version int16) {
		about := sampled
		about.Topic, about.TopicID = "perhaps", messages.UUID{0xee}
		w.setAccess(metadata.Access{ACLs: table.Of(aclsOf(t, allowACL, "group:all transactional-id:all")...)})
		_, without, _ := w.try(Origin{Principal: billing}, wiretest.Sample(key, version, about))
		w.addTopic(about.Topic, nil, 1)
		_, with, _ := w.try(Origin{Principal: billing}, wiretest.Sample(key, version, about))
		same(t, "the answer", string(with), string(without))
	})
}

func TestListsOfEverythingHoldOnlyWhatTheClientMaySee(t *testing.T) {
	w := newWatched(t)
	w.setAccess(metadata.Access{ACLs: table.Of(aclsOf(t, allowACL, "topic:read")...)})
	for _, request := range []kmsg.Request{
		&kmsg.MetadataRequest{Topics: []kmsg.MetadataRequestTopic{}}, &kmsg.MetadataRequest{Version: 13},
		&kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: 10},
	} {
		_, frame, _ := w.try(Origin{Principal: billing}, request)
		if bytes.Contains(frame, []byte(unasked)) || bytes.Contains(frame, []byte("__")) {
			t.Errorf("%T v%d answers %q", request, request.GetVersion(), frame)
		}
	}
}

func TestFirstUseMakesATopicOnlyWithTheRight(t *testing.T) {
	w := newWatched(t)
	request := func() kmsg.Request {
		return &kmsg.MetadataRequest{Version: 12, AllowAutoTopicCreation: true, Topics: []kmsg.MetadataRequestTopic{{Topic: new("new")}}}
	}
	for granted, makes := range map[string]bool{"topic:write": false, "cluster:create": false, "topic:write topic:create": true, "topic:write cluster:create": true} {
		acls := aclsOf(t, allowACL, granted)
		for i := range acls {
			if acls[i].Resource == kmsg.ACLResourceTypeTopic {
				acls[i].Name = "new"
			}
		}
		w.setAccess(metadata.Access{ACLs: table.Of(acls...)})
		response, _, acts := w.try(Origin{Principal: billing}, request())
		same(t, "made with "+granted, acts != nil, makes)
		same(t, "denied with "+granted, wiretest.Denied(response), !makes)
	}
}

func TestAnIDThatThisBrokerLacksIsNotForwarded(t *testing.T) {
	w, about := newWatched(t), sampled
	about.TopicID = messages.UUID{0xee}
	w.setAccess(metadata.Access{ACLs: table.Of(aclsOf(t, allowACL, "topic:all group:all transactional-id:all")...)})
	for _, request := range []kmsg.Request{
		&kmsg.DeleteTopicsRequest{Version: 6, Topics: []kmsg.DeleteTopicsRequestTopic{{TopicID: about.TopicID}}},
		wiretest.Sample(kmsg.OffsetCommit, offsetCommitByID, about), wiretest.Sample(kmsg.TxnOffsetCommit, txnOffsetCommitByID, about),
	} {
		response, _, acts := w.try(Origin{Principal: billing}, request)
		same(t, fmt.Sprintf("%T", request), fmt.Sprint(wiretest.Codes(response), acts), fmt.Sprint([]int16{kerr.UnknownTopicID.Code}, []string{}))
	}
}

func TestAProduceNeedsItsTransactionalID(t *testing.T) {
	w := newWatched(t)
	w.setAccess(metadata.Access{ACLs: table.Of(aclsOf(t, allowACL, "topic:write transactional-id:describe")...)})
	request := produceRequest(1, "t", 0, batchOf('a', 1))
	request.TransactionID = &sampled.TransactionalID
	response, _, acts := w.try(Origin{Principal: billing}, request)
	same(t, "outcome", fmt.Sprint(wiretest.Codes(response), acts), fmt.Sprint([]int16{kerr.TransactionalIDAuthorizationFailed.Code}, []string{}))
}

func TestAFetchSessionOutlastsNoRight(t *testing.T) {
	for _, parked := range []bool{false, true} {
		b := newBench(t, enforcing)
		log := b.addTopic("t", nil, 1)[0]
		b.setAccess(metadata.Access{ACLs: table.Of(aclsOf(t, allowACL, "topic:read")...)})
		c, first := b.connectAs(Origin{Listener: testListener, Principal: billing}), fetchRequest(0)
		first.SessionEpoch, first.MaxWaitMillis = 0, 0
		idle := fetchRequest()
		idle.SessionID, idle.SessionEpoch = ask[*kmsg.FetchResponse](c, first).SessionID, 1
		if parked {
			c.send(idle)
			c.expectNothing()
			b.setAccess(metadata.Access{})
			log.add(batchOf('a', 1))
		} else {
			b.setAccess(metadata.Access{})
			c.send(idle)
		}
		partition := next[*kmsg.FetchResponse](c).Topics[0].Partitions[0]
		same(t, "code", partition.ErrorCode, kerr.TopicAuthorizationFailed.Code)
		same(t, "what it tells", fmt.Sprint(partition.HighWatermark, len(partition.RecordBatches)), "-1 0")
	}
}

func TestOnlyAPeerFetchesAsAReplicaAndNeedsNoACL(t *testing.T) {
	w, request := newWatched(t), fetchRequest(0)
	request.ReplicaState.ID = 2
	w.setAccess(metadata.Access{ACLs: table.Of(aclsOf(t, allowACL, everyKind)...)})
	_, _, acts := w.try(Origin{Principal: billing}, request)
	same(t, "reads for a client", len(acts), 0)
	_, _, acts = w.try(Origin{Follower: true}, request)
	same(t, "reads for a peer", len(acts), 1)
}

func TestAFloodOfDenialsIsLoggedAFewTimes(t *testing.T) {
	var log strings.Builder
	b := newBench(t, enforcing)
	b.gateway.config.Logger = loglimit.New(slog.New(slog.NewTextHandler(&log, nil)), b.kit.Runtime().Now)
	c := b.connect()
	for range 20 {
		ask[*kmsg.HeartbeatResponse](c, &kmsg.HeartbeatRequest{Group: "g"})
	}
	same(t, "lines", strings.Count(log.String(), "denied an operation"), 3)
}
