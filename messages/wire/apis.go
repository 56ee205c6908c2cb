package wire

import (
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// Route says who answers a request.
type Route uint8

const (
	// ToBroker requests are answered from metadata or by the local replicas.
	ToBroker Route = iota
	// ToGroups requests go to the coordinators of the groups that they name.
	ToGroups
	// ToTransactions requests go to the coordinators of their transactional IDs.
	ToTransactions
	// ToController requests change metadata.
	ToController
)

// API is one kind of request that the broker serves.
type API struct {
	Key kmsg.Key
	// Min and Max are the versions served.
	Min, Max int16
	Route    Route
	// MaxFrame caps a request's size. Decoding can take 32 times that in memory,
	// so only requests that need room get it.
	MaxFrame int

	firstFlexible int16
}

// Frame caps, by what a request can name.
const (
	fewNames   = 1 << 20       // one group or member, or nothing at all
	manyNames  = 8 << 20       // every partition of a large cluster, or member of a large group
	assignment = 32 << 20      // the subscriptions or assignments of a large group
	batches    = math.MaxInt32 // socket.request.max.bytes alone applies
)

// FollowerFetchVersion is the version of Fetch that followers send.
const FollowerFetchVersion = 17

// apis feeds dispatch, ApiVersions and the compatibility page. It is in order of key.
var apis = []API{
	{Key: kmsg.Produce, Min: 3, Max: 13, MaxFrame: batches},
	{Key: kmsg.Fetch, Min: 4, Max: 17, MaxFrame: manyNames},
	{Key: kmsg.ListOffsets, Min: 1, Max: 11, MaxFrame: manyNames},
	{Key: kmsg.Metadata, Max: 13, MaxFrame: manyNames},
	{Key: kmsg.OffsetCommit, Max: 10, MaxFrame: manyNames, Route: ToGroups},
	{Key: kmsg.OffsetFetch, Max: 10, MaxFrame: manyNames, Route: ToGroups},
	{Key: kmsg.FindCoordinator, Max: 6, MaxFrame: manyNames},
	{Key: kmsg.JoinGroup, Max: 9, MaxFrame: assignment, Route: ToGroups},
	{Key: kmsg.Heartbeat, Max: 4, MaxFrame: fewNames, Route: ToGroups},
	{Key: kmsg.LeaveGroup, Max: 5, MaxFrame: manyNames, Route: ToGroups},
	{Key: kmsg.SyncGroup, Max: 5, MaxFrame: assignment, Route: ToGroups},
	{Key: kmsg.DescribeGroups, Max: 6, MaxFrame: manyNames, Route: ToGroups},
	{Key: kmsg.ListGroups, Max: 5, MaxFrame: fewNames, Route: ToGroups},
	{Key: kmsg.SASLHandshake, Max: 1, MaxFrame: fewNames},
	{Key: kmsg.ApiVersions, Max: 5, MaxFrame: fewNames},
	{Key: kmsg.CreateTopics, Max: 7, MaxFrame: manyNames, Route: ToController},
	{Key: kmsg.DeleteTopics, Max: 6, MaxFrame: manyNames, Route: ToController},
	{Key: kmsg.DeleteRecords, Max: 2, MaxFrame: manyNames},
	{Key: kmsg.InitProducerID, Max: 5, MaxFrame: fewNames},
	{Key: kmsg.OffsetForLeaderEpoch, Max: 4, MaxFrame: manyNames},
	{Key: kmsg.AddPartitionsToTxn, Max: 3, MaxFrame: manyNames, Route: ToTransactions}, // later versions pass between Kafka's brokers
	{Key: kmsg.AddOffsetsToTxn, Max: 4, MaxFrame: fewNames, Route: ToTransactions},
	{Key: kmsg.EndTxn, Max: 5, MaxFrame: fewNames, Route: ToTransactions},
	{Key: kmsg.WriteTxnMarkers, Min: 1, Max: 2, MaxFrame: fewNames},
	{Key: kmsg.TxnOffsetCommit, Max: 6, MaxFrame: manyNames, Route: ToGroups},
	{Key: kmsg.DescribeACLs, Min: 1, Max: 3, MaxFrame: fewNames},
	{Key: kmsg.CreateACLs, Min: 1, Max: 3, MaxFrame: manyNames, Route: ToController},
	{Key: kmsg.DeleteACLs, Min: 1, Max: 3, MaxFrame: fewNames, Route: ToController},
	{Key: kmsg.DescribeConfigs, Max: 4, MaxFrame: fewNames},
	{Key: kmsg.AlterConfigs, Max: 2, MaxFrame: manyNames, Route: ToController},
	{Key: kmsg.DescribeLogDirs, Max: 5, MaxFrame: manyNames},
	{Key: kmsg.SASLAuthenticate, Max: 2, MaxFrame: fewNames},
	{Key: kmsg.CreatePartitions, Max: 3, MaxFrame: manyNames, Route: ToController},
	{Key: kmsg.DeleteGroups, Max: 3, MaxFrame: manyNames, Route: ToGroups},
	{Key: kmsg.ElectLeaders, Max: 2, MaxFrame: manyNames, Route: ToController},
	{Key: kmsg.IncrementalAlterConfigs, Max: 1, MaxFrame: manyNames, Route: ToController},
	{Key: kmsg.AlterPartitionAssignments, Max: 1, MaxFrame: manyNames, Route: ToController},
	{Key: kmsg.ListPartitionReassignments, Max: 0, MaxFrame: manyNames, Route: ToController},
	{Key: kmsg.OffsetDelete, Max: 0, MaxFrame: manyNames, Route: ToGroups},
	{Key: kmsg.DescribeClientQuotas, Max: 1, MaxFrame: fewNames},
	{Key: kmsg.AlterClientQuotas, Max: 1, MaxFrame: fewNames, Route: ToController},
	{Key: kmsg.DescribeUserSCRAMCredentials, Max: 0, MaxFrame: fewNames},
	{Key: kmsg.AlterUserSCRAMCredentials, Max: 0, MaxFrame: fewNames, Route: ToController},
	{Key: kmsg.DescribeCluster, Max: 2, MaxFrame: fewNames},
	{Key: kmsg.DescribeProducers, Max: 0, MaxFrame: fewNames},
	{Key: kmsg.UnregisterBroker, Max: 0, MaxFrame: fewNames, Route: ToController},
	{Key: kmsg.DescribeTransactions, Max: 0, MaxFrame: fewNames, Route: ToTransactions},
	{Key: kmsg.ListTransactions, Max: 2, MaxFrame: fewNames, Route: ToTransactions},
	{Key: kmsg.ConsumerGroupHeartbeat, Max: 1, MaxFrame: fewNames, Route: ToGroups},
	{Key: kmsg.ConsumerGroupDescribe, Max: 1, MaxFrame: manyNames, Route: ToGroups},
	{Key: kmsg.ListConfigResources, Max: 1, MaxFrame: fewNames},
	{Key: kmsg.DescribeTopicPartitions, Max: 0, MaxFrame: manyNames},
}

var byKey = indexAPIs()

func indexAPIs() []*API {
	index := make([]*API, kmsg.MaxKey+1)
	for i := range apis {
		api := &apis[i]
		request := api.Key.Request()
		for api.firstFlexible = 0; api.firstFlexible <= api.Max; api.firstFlexible++ {
			request.SetVersion(api.firstFlexible)
			if request.IsFlexible() {
				break
			}
		}
		index[api.Key] = api
	}
	return index
}

// APIs lists what the broker serves, in order of key.
func APIs() []API { return slices.Clone(apis) }

// Lookup gives the API with that key, or nil if the broker does not serve it.
func Lookup(key int16) *API {
	if key < 0 || int(key) >= len(byKey) {
		return nil
	}
	return byKey[key]
}

// Serves reports whether requests of that version are served.
func (a *API) Serves(version int16) bool { return a.Min <= version && version <= a.Max }

// AdvertisedMin is the lowest version that ApiVersions states. For Produce that is
// 0, as in Kafka: librdkafka takes any other to mean that it may not compress.
func (a *API) AdvertisedMin() int16 {
	if a.Key == kmsg.Produce {
		return 0
	}
	return a.Min
}

// Flexible reports whether that version has compact lengths and tagged fields.
func (a *API) Flexible(version int16) bool { return version >= a.firstFlexible }
