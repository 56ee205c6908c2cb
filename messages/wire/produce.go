package wire

import "fmt"

// The versions of Produce at which its layout changes.
const (
	produceLogStart   = 5
	produceMessages   = 8
	produceFlexible   = 9
	produceLeaderHint = 10
	// ProduceTopicIDs is the first version that names topics by ID.
	ProduceTopicIDs = 13
)

// Produce is a Produce request and, once the partitions have their results, its
// answer. It may be decoded into again, and then allocates nothing.
type Produce struct {
	Version int16
	// TransactionalID is nil for null. It points into the frame.
	TransactionalID []byte
	Acks            int16
	TimeoutMillis   int32
	Topics          []ProduceTopic
	// Partitions holds those of all topics, in the request's order.
	Partitions []ProducePartition
	// ThrottleMillis is how long the answer tells the client to wait for its quota.
	ThrottleMillis int32

	names []byte // the topics' names, which must outlive the frame
}

// ProduceTopic is a run of a request's partitions.
type ProduceTopic struct {
	// Name is set before ProduceTopicIDs, and ID from then on.
	Name []byte
	ID   [16]byte
	// First and End delimit the topic's share of Partitions.
	First, End int
}

// ProducePartition is what a request holds for one partition, and the result.
type ProducePartition struct {
	Index int32
	// Records points into the frame.
	Records []byte

	Code           int16
	Message        string
	BaseOffset     int64
	LogAppendTime  int64
	LogStartOffset int64
	BadRecords     []BadRecord
	Leader         Leader
}

// BadRecord names a record for which its batch was refused.
type BadRecord struct {
	Index   int32
	Message string
}

// PeekProduce gives the first fields of a request's body, which are zero if it is cut short.
func PeekProduce(version int16, body []byte) (transactionalID []byte, acks int16) {
	r := NewReader(body, version >= produceFlexible)
	return r.Text(), r.Int16()
}

// Decode reads the body of a request. maxItems bounds its topics and its partitions, each of
// which takes far more memory to serve than bytes to name.
func (p *Produce) Decode(version int16, body []byte, maxItems int) error {
	r := NewReader(body, version >= produceFlexible)
	p.Version, p.Topics, p.Partitions, p.names = version, p.Topics[:0], p.Partitions[:0], p.names[:0]
	p.TransactionalID, p.Acks, p.TimeoutMillis = r.Text(), r.Int16(), r.Int32()
	for topics := r.count(maxItems); topics > 0 && r.Ok(); topics-- {
		topic := ProduceTopic{First: len(p.Partitions)}
		if version >= ProduceTopicIDs {
			copy(topic.ID[:], r.Span(len(topic.ID)))
		} else {
			name := r.Text()
			if name == nil {
				r.fail()
			}
			p.names = append(p.names, name...)
			topic.Name = p.names[len(p.names)-len(name):]
		}
		for partitions := r.count(maxItems - len(p.Partitions)); partitions > 0 && r.Ok(); partitions-- {
			p.Partitions = append(p.Partitions, ProducePartition{
				Index: r.Int32(), Records: r.Blob(),
				BaseOffset: -1, LogAppendTime: -1, LogStartOffset: -1,
			})
			r.SkipTags()
		}
		r.SkipTags()
		topic.End = len(p.Partitions)
		p.Topics = append(p.Topics, topic)
	}
	r.SkipTags()
	if !r.Ok() {
		return fmt.Errorf("%w: Produce version %d is cut short, or names over %d partitions, which is socket.request.max.items", ErrMalformed, version, maxItems)
	}
	return nil
}

// count reads the length of an array that may not be null, nor longer than most.
func (r *Reader) count(most int) int {
	n := r.Length()
	if n < 0 || n > most {
		r.fail()
	}
	return n
}

// AppendResponse appends the whole response frame. nodes gives the addresses of the
// leaders that the partitions name.
func (p *Produce) AppendResponse(dst []byte, correlationID int32, nodes []Node) []byte {
	w := startResponse(dst, correlationID, p.Version >= produceFlexible)
	w.length(len(p.Topics))
	for i := range p.Topics {
		topic := &p.Topics[i]
		if p.Version >= ProduceTopicIDs {
			w.b = append(w.b, topic.ID[:]...)
		} else {
			w.stringLength(len(topic.Name))
			w.b = append(w.b, topic.Name...)
		}
		w.length(topic.End - topic.First)
		for j := topic.First; j < topic.End; j++ {
			w.producePartition(p.Version, &p.Partitions[j])
		}
		w.tags(0)
	}
	w.int32(p.ThrottleMillis)
	if p.Version < produceLeaderHint {
		nodes = nil
	}
	w.nodeTags(nodes)
	putSize(w.b[len(dst):], 0)
	return w.b
}

func (w *writer) producePartition(version int16, p *ProducePartition) {
	w.int32(p.Index)
	w.int16(p.Code)
	w.int64(p.BaseOffset)
	w.int64(p.LogAppendTime)
	if version >= produceLogStart {
		w.int64(p.LogStartOffset)
	}
	if version >= produceMessages {
		w.length(len(p.BadRecords))
		for _, bad := range p.BadRecords {
			w.int32(bad.Index)
			w.stringOrNull(bad.Message)
			w.tags(0)
		}
		w.stringOrNull(p.Message)
	}
	hint := p.Leader.Known && version >= produceLeaderHint
	w.tags(count(hint))
	if hint {
		w.leaderTag(0, p.Leader)
	}
}
