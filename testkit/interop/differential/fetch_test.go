//go:build integration

package differential

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
)

// fetchRequest reads a topic's first partitions from those offsets, without waiting.
func fetchRequest(version int16, from topic, offsets ...int64) *kmsg.FetchRequest {
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MinBytes = version, 1
	asked := kmsg.FetchRequestTopic{Topic: from.name, TopicID: from.id}
	for i, offset := range offsets {
		partition := kmsg.NewFetchRequestTopicPartition()
		partition.Partition, partition.FetchOffset, partition.PartitionMaxBytes = int32(i), offset, 1<<20
		asked.Partitions = append(asked.Partitions, partition)
	}
	if len(offsets) > 0 {
		request.Topics = append(request.Topics, asked)
	}
	return request
}

func fetch(s *session) {
	type (
		request   = kmsg.FetchRequest
		partition = kmsg.FetchRequestTopicPartition
	)
	from, zstd := s.createTopic("fetched", 3), s.createTopic("fetched-zstd", 1, "compression.type", "zstd")
	s.write(from, 0, plain(0, 1), plain(2, 3), plain(4, 5))
	s.write(from, 1, plain(0, 1))
	s.write(zstd, 0, plain(0))
	size := int32(len(plain(0, 1)))
	for v := range versions(kmsg.Fetch) {
		with := func(label string, edit func(*kmsg.FetchRequest, *kmsg.FetchRequestTopicPartition), offsets ...int64) {
			request := fetchRequest(v, from, offsets...)
			edit(request, &request.Topics[0].Partitions[0])
			s.ask(label, request)
		}
		s.ask("from the start", fetchRequest(v, from, 0, 0, 0, 0))
		s.ask("inside a batch and at the end", fetchRequest(v, from, 3, 2))
		s.ask("out of range", fetchRequest(v, from, 7, -1))
		s.ask("a missing topic", fetchRequest(v, missing, 0))
		s.ask("nothing", fetchRequest(v, from))
		s.ask("zstd", fetchRequest(v, zstd, 0))
		with("read_committed", func(r *request, _ *partition) { r.IsolationLevel = 1 }, 0, 2)
		with("a partition limit", func(_ *request, p *partition) { p.PartitionMaxBytes = 2*size + 9 }, 0, 0)
		with("a tiny partition limit", func(_ *request, p *partition) { p.PartitionMaxBytes = 1 }, 0, 0)
		with("a tiny total", func(r *request, _ *partition) { r.MaxBytes = 1 }, 0, 0)
		with("a tiny total and no data at first", func(r *request, _ *partition) { r.MaxBytes = 0 }, 6, 0)
		with("a total for one partition", func(r *request, _ *partition) { r.MaxBytes = 3 * size }, 0, 0)
		with("min bytes not reached", func(r *request, _ *partition) { r.MinBytes, r.MaxWaitMillis = 1<<20, 20 }, 4)
		with("the current epoch", func(_ *request, p *partition) { p.CurrentLeaderEpoch, p.LastFetchedEpoch = 0, 0 }, 2)
		with("a future epoch", func(_ *request, p *partition) { p.CurrentLeaderEpoch = 5 }, 0)
		with("a longer log", func(_ *request, p *partition) { p.LastFetchedEpoch = 0 }, 9)
		with("a log of an unknown epoch", func(_ *request, p *partition) { p.LastFetchedEpoch = 5 }, 2)
	}
	patient := fetchRequest(17, from, 6, 2, 0)
	patient.MaxWaitMillis = 20_000
	parked := s.connect(1).begin("woken by a write", patient)
	s.write(from, 2, plain(0))
	parked()
}

func fetchSessions(s *session) {
	for _, v := range []int16{7, 12, 17} {
		from := s.createTopic(name("session", v), 3)
		s.write(from, 0, plain(0))
		var id int32
		in := func(label string, epoch int32, request *kmsg.FetchRequest) int32 {
			request.SessionID, request.SessionEpoch = id, epoch
			return s.ask(label, request).(*kmsg.FetchResponse).SessionID
		}
		id = in("a new session", 0, fetchRequest(v, from, 0, 0))
		in("not moved on", 1, fetchRequest(v, from))
		in("moved on", 2, fetchRequest(v, from, 1))
		s.write(from, 1, plain(0))
		in("news", 3, fetchRequest(v, from))
		in("a new partition", 4, fetchRequest(v, from, 1, 1, 0))
		forget := fetchRequest(v, from)
		forget.ForgottenTopics = []kmsg.FetchRequestForgottenTopic{{Topic: from.name, TopicID: from.id, Partitions: []int32{1}}}
		s.write(from, 1, plain(1))
		in("forgotten", 5, forget)
		in("a wrong epoch", 9, fetchRequest(v, from))
		in("a missing topic", 6, fetchRequest(v, missing, 0))
		in("still missing", 7, fetchRequest(v, from))
		in("names for IDs, or IDs for names", 8, fetchRequest(map[bool]int16{true: 13, false: 12}[v < 13], from))
		in("closed", -1, fetchRequest(v, from, 1))
		in("after the close", 8, fetchRequest(v, from))
		id = 0
		in("a session of nothing", 0, fetchRequest(v, from))
	}
}

func listOffsetsRequest(version int16, topic string, partition int32, timestamp int64) *kmsg.ListOffsetsRequest {
	return &kmsg.ListOffsetsRequest{Version: version, ReplicaID: -1, TimeoutMillis: 30_000, Topics: []kmsg.ListOffsetsRequestTopic{
		{Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: -1, Timestamp: timestamp}}},
	}}
}

func listOffsets(s *session) {
	of := s.createTopic("timed", 2)
	s.write(of, 0, plain(10, 30, 20), records(batch.Builder{Codec: batch.Snappy}, 40, 90, 50, 90), plain(60))
	for v := range versions(kmsg.ListOffsets) {
		for special := int64(-7); special <= 0; special++ {
			s.ask(fmt.Sprint("timestamp ", special), listOffsetsRequest(v, of.name, 0, special))
			s.ask(fmt.Sprint("an empty log and timestamp ", special), listOffsetsRequest(v, of.name, 1, special))
		}
		for _, t := range []int64{10, 15, 45, 60, 91} {
			s.ask(fmt.Sprint("time ", t), listOffsetsRequest(v, of.name, 0, epoch+t))
		}
		s.ask("a missing topic", listOffsetsRequest(v, missing.name, 0, -1))
		s.ask("a missing partition", listOffsetsRequest(v, of.name, 2, -1))
		request := listOffsetsRequest(v, of.name, 0, -1)
		request.IsolationLevel = 1
		s.ask("read_committed", request)
		request.Topics[0].Partitions[0].CurrentLeaderEpoch = 5
		s.ask("a future epoch", request)
		request.Topics[0].Partitions = append(request.Topics[0].Partitions, request.Topics[0].Partitions...)
		s.ask("twice", request)
	}
}

func epochRequest(version int16, topic string, partition, current, asked int32) *kmsg.OffsetForLeaderEpochRequest {
	return &kmsg.OffsetForLeaderEpochRequest{Version: version, ReplicaID: -1, Topics: []kmsg.OffsetForLeaderEpochRequestTopic{
		{Topic: topic, Partitions: []kmsg.OffsetForLeaderEpochRequestTopicPartition{{Partition: partition, CurrentLeaderEpoch: current, LeaderEpoch: asked}}},
	}}
}

func leaderEpochs(s *session) {
	of := s.createTopic("epochs", 2)
	s.write(of, 0, plain(0, 1))
	for v := range versions(kmsg.OffsetForLeaderEpoch) {
		s.ask("the current epoch", epochRequest(v, of.name, 0, 0, 0))
		s.ask("an empty log", epochRequest(v, of.name, 1, -1, 0))
		s.ask("a future epoch", epochRequest(v, of.name, 0, -1, 5))
		s.ask("no epoch", epochRequest(v, of.name, 0, -1, -1))
		s.ask("a future leader", epochRequest(v, of.name, 0, 5, 0))
		s.ask("a missing partition", epochRequest(v, of.name, 2, -1, 0))
		s.ask("a missing topic", epochRequest(v, missing.name, 0, -1, 0))
	}
}

func deleteRequest(version int16, topic string, partition int32, offset int64) *kmsg.DeleteRecordsRequest {
	return &kmsg.DeleteRecordsRequest{Version: version, TimeoutMillis: 30_000, Topics: []kmsg.DeleteRecordsRequestTopic{
		{Topic: topic, Partitions: []kmsg.DeleteRecordsRequestTopicPartition{{Partition: partition, Offset: offset}}},
	}}
}

func deleteRecords(s *session) {
	compacted, internal := s.createTopic("compacted", 1, "cleanup.policy", "compact"), s.awaitGroups()
	for v := range versions(kmsg.DeleteRecords) {
		of := s.createTopic(name("trimmed", v), 1)
		s.write(of, 0, plain(0, 1), plain(2, 3), plain(4, 5))
		s.ask("inside a batch", deleteRequest(v, of.name, 0, 3))
		s.ask("backwards", deleteRequest(v, of.name, 0, 1))
		s.ask("past the end", deleteRequest(v, of.name, 0, 7))
		s.ask("negative", deleteRequest(v, of.name, 0, -2))
		s.ask("before the start", fetchRequest(17, of, 2))
		s.ask("at the start", fetchRequest(17, of, 3))
		s.ask("earliest", listOffsetsRequest(7, of.name, 0, -2))
		s.ask("a deleted time", listOffsetsRequest(7, of.name, 0, epoch))
		s.write(of, 0, plain(6))
		s.ask("all", deleteRequest(v, of.name, 0, -1))
		s.ask("a missing partition", deleteRequest(v, of.name, 1, 0))
		s.ask("a missing topic", deleteRequest(v, missing.name, 0, 0))
		s.ask("a compacted topic", deleteRequest(v, compacted.name, 0, 0))
		s.ask("an internal topic", deleteRequest(v, internal.name, 0, 0))
	}
}

func logDirs(s *session) {
	of := s.createTopic("measured", 2)
	s.write(of, 0, plain(0, 1))
	for v := range versions(kmsg.DescribeLogDirs) {
		s.ask("named", &kmsg.DescribeLogDirsRequest{Version: v, Topics: []kmsg.DescribeLogDirsRequestTopic{
			{Topic: of.name, Partitions: []int32{0, 1, 2}}, {Topic: missing.name, Partitions: []int32{0}},
		}})
		s.ask("none", &kmsg.DescribeLogDirsRequest{Version: v, Topics: []kmsg.DescribeLogDirsRequestTopic{}})
	}
}
