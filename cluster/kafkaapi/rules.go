package kafkaapi

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
)

const (
	opRead            = kmsg.ACLOperationRead
	opWrite           = kmsg.ACLOperationWrite
	opCreate          = kmsg.ACLOperationCreate
	opDelete          = kmsg.ACLOperationDelete
	opAlter           = kmsg.ACLOperationAlter
	opDescribe        = kmsg.ACLOperationDescribe
	opClusterAction   = kmsg.ACLOperationClusterAction
	opDescribeConfigs = kmsg.ACLOperationDescribeConfigs
	opAlterConfigs    = kmsg.ACLOperationAlterConfigs
	opIdempotentWrite = kmsg.ACLOperationIdempotentWrite
)

// rule gives the code with which to refuse a whole request, or 0. It may instead take
// parts out of the request, and amend the response. It is not asked about a client
// whom no ACL binds.
type rule func(*guard) messages.Code

var (
	// anyone marks an API that needs no right.
	anyone rule
	// inHandler marks one whose handler asks [caller] as it goes, because it is on the
	// data path, or because the rights decide what it does.
	inHandler rule
)

// rules has a row for each API that is served. A request without one is never handled.
var rules = map[kmsg.Key]rule{
	kmsg.ApiVersions:      anyone,
	kmsg.SASLHandshake:    anyone,
	kmsg.SASLAuthenticate: anyone,

	kmsg.Produce:                 inHandler,
	kmsg.Fetch:                   inHandler,
	kmsg.Metadata:                inHandler,
	kmsg.DescribeTopicPartitions: inHandler,
	kmsg.DescribeCluster:         inHandler,

	kmsg.ListOffsets:             typed(guardListOffsets),
	kmsg.OffsetForLeaderEpoch:    typed(guardLeaderEpochs),
	kmsg.DeleteRecords:           typed(guardDeleteRecords),
	kmsg.DescribeProducers:       typed(guardDescribeProducers),
	kmsg.CreateTopics:            typed(guardCreateTopics),
	kmsg.DeleteTopics:            typed(guardDeleteTopics),
	kmsg.CreatePartitions:        typed(guardCreatePartitions),
	kmsg.DescribeConfigs:         typed(guardDescribeConfigs),
	kmsg.AlterConfigs:            typed(guardAlterConfigs),
	kmsg.IncrementalAlterConfigs: typed(guardIncrementalAlterConfigs),

	kmsg.JoinGroup:              typed(guardJoinGroup),
	kmsg.SyncGroup:              member(func(r *kmsg.SyncGroupRequest) string { return r.Group }),
	kmsg.Heartbeat:              member(func(r *kmsg.HeartbeatRequest) string { return r.Group }),
	kmsg.LeaveGroup:             member(func(r *kmsg.LeaveGroupRequest) string { return r.Group }),
	kmsg.FindCoordinator:        typed(guardFindCoordinator),
	kmsg.ConsumerGroupHeartbeat: typed(guardConsumerHeartbeat),
	kmsg.ConsumerGroupDescribe:  typed(guardDescribeConsumerGroups),
	kmsg.DescribeGroups:         typed(guardDescribeGroups),
	kmsg.DeleteGroups:           typed(guardDeleteGroups),
	kmsg.ListGroups:             guardListGroups,
	kmsg.OffsetCommit:           typed(guardOffsetCommit),
	kmsg.OffsetFetch:            typed(guardOffsetFetch),
	kmsg.OffsetDelete:           typed(guardOffsetDelete),

	kmsg.InitProducerID:       typed(guardInitProducerID),
	kmsg.AddPartitionsToTxn:   typed(guardAddPartitions),
	kmsg.AddOffsetsToTxn:      typed(guardAddOffsets),
	kmsg.TxnOffsetCommit:      typed(guardTxnOffsetCommit),
	kmsg.EndTxn:               typed(guardEndTxn),
	kmsg.WriteTxnMarkers:      guardWriteMarkers,
	kmsg.DescribeTransactions: typed(guardDescribeTransactions),
	kmsg.ListTransactions:     guardListTransactions,

	kmsg.DescribeLogDirs:              onCluster(opDescribe),
	kmsg.ListPartitionReassignments:   onCluster(opDescribe),
	kmsg.DescribeACLs:                 onCluster(opDescribe),
	kmsg.DescribeUserSCRAMCredentials: onCluster(opDescribe),
	kmsg.ElectLeaders:                 onCluster(opAlter),
	kmsg.AlterPartitionAssignments:    onCluster(opAlter),
	kmsg.UnregisterBroker:             onCluster(opAlter),
	kmsg.CreateACLs:                   onCluster(opAlter),
	kmsg.DeleteACLs:                   onCluster(opAlter),
	kmsg.AlterUserSCRAMCredentials:    onCluster(opAlter),
	kmsg.ListConfigResources:          onCluster(opDescribeConfigs),
	kmsg.DescribeClientQuotas:         onCluster(opDescribeConfigs),
	kmsg.AlterClientQuotas:            onCluster(opAlterConfigs),
}

func typed[R kmsg.Request](check func(*guard, R) messages.Code) rule {
	return func(g *guard) messages.Code { return check(g, g.request.(R)) }
}

func onCluster(op kmsg.ACLOperation) rule {
	return func(g *guard) messages.Code { return g.needCluster(op) }
}

// member is the rule for what a group's members send.
func member[R kmsg.Request](group func(R) string) rule {
	return typed(func(g *guard, request R) messages.Code { return g.needGroup(opRead, group(request)) })
}
