package wire

import "github.com/troupe-mq/troupe/messages"

// The versions of Fetch at which its layout changes.
const (
	fetchLogStart    = 5
	fetchSessions    = 7
	fetchReadReplica = 11
	fetchFlexible    = 12
	// FetchTopicIDs is the first version that names topics by ID.
	FetchTopicIDs = 13
	// FetchLeaderHints is the first version that gives the addresses of leaders.
	FetchLeaderHints = 16
)

// FollowerFetchVersion is the version of Fetch that followers send.
const FollowerFetchVersion = 17

// FetchResponse is the answer to a Fetch, with leases where the batches go.
type FetchResponse struct {
	Version   int16
	Code      int16
	SessionID int32
	// ThrottleMillis is how long the client must wait for its quota.
	ThrottleMillis int32
	// Partitions that follow each other and share a topic are sent as one topic.
	Partitions []*FetchPartition
	Nodes      []Node
}

// FetchTopic names a topic: by Name before FetchTopicIDs, and by ID from then on.
type FetchTopic struct {
	Name string
	ID   [16]byte
}

// FetchPartition is the answer for one partition.
type FetchPartition struct {
	Topic FetchTopic
	Index int32
	// Records.Aborted is sent as null if it is nil.
	Records messages.Records
	Leader  Leader
}

// Region is a run of batches that belongs in a frame, before the byte at At.
type Region struct {
	At    int
	Lease messages.Lease
}

// AppendTo appends the response frame, less its batches, to dst, and the places in
// dst where they belong to regions. The frame's size counts them.
func (f *FetchResponse) AppendTo(dst []byte, regions []Region, correlationID int32) ([]byte, []Region) {
	w := startResponse(dst, correlationID, f.Version >= fetchFlexible)
	w.int32(f.ThrottleMillis)
	if f.Version >= fetchSessions {
		w.int16(f.Code)
		w.int32(f.SessionID)
	}
	topics := 0
	for rest := f.Partitions; len(rest) > 0; rest = rest[sameTopic(rest):] {
		topics++
	}
	w.length(topics)
	leased := 0
	for rest := f.Partitions; len(rest) > 0; {
		n := sameTopic(rest)
		if f.Version >= FetchTopicIDs {
			w.b = append(w.b, rest[0].Topic.ID[:]...)
		} else {
			w.string(rest[0].Topic.Name)
		}
		w.length(n)
		for _, p := range rest[:n] {
			w.fetchOffsets(f.Version, p)
			if lease := p.Records.Lease; lease != nil {
				w.length(lease.Len())
				regions = append(regions, Region{At: len(w.b), Lease: lease})
				leased += lease.Len()
			} else {
				w.length(0) // never null, which some clients cannot read
			}
			w.fetchTags(p)
		}
		w.tags(0)
		rest = rest[n:]
	}
	if f.Version >= FetchLeaderHints {
		w.nodeTags(f.Nodes)
	} else {
		w.tags(0)
	}
	putSize(w.b[len(dst):], leased)
	return w.b, regions
}

// sameTopic counts the leading partitions that share a topic.
func sameTopic(partitions []*FetchPartition) int {
	n := 1
	for n < len(partitions) && partitions[n].Topic == partitions[0].Topic {
		n++
	}
	return n
}

func (w *writer) fetchOffsets(version int16, p *FetchPartition) {
	records := &p.Records
	w.int32(p.Index)
	w.int16(records.Code)
	w.int64(records.HighWatermark)
	w.int64(records.LastStableOffset)
	if version >= fetchLogStart {
		w.int64(records.LogStartOffset)
	}
	if records.Aborted == nil {
		w.length(-1)
	} else {
		w.length(len(records.Aborted))
	}
	for _, aborted := range records.Aborted {
		w.int64(aborted.ProducerID)
		w.int64(aborted.FirstOffset)
		w.tags(0)
	}
	if version >= fetchReadReplica {
		w.int32(messages.NoNode)
	}
}

func (w *writer) fetchTags(p *FetchPartition) {
	if !w.flexible {
		return
	}
	diverging := p.Records.Diverging
	w.tags(count(diverging != nil) + count(p.Leader.Known))
	if diverging != nil {
		w.tag(0, 13)
		w.int32(diverging.Epoch)
		w.int64(diverging.EndOffset)
		w.tags(0)
	}
	if p.Leader.Known {
		w.leaderTag(1, p.Leader)
	}
}
