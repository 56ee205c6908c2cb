package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"strconv"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/backoff"
)

// Metadata is the cluster as one broker described it. It is never changed.
type Metadata struct {
	ClusterID  string
	Controller int32
	Brokers    map[int32]Broker
	Topics     map[string]*Topic
	// Err is why the last refresh failed. The other fields are then from an earlier one.
	Err error
	// Stale is closed when the cache has something newer. It is nil outside the cache.
	Stale chan struct{}
}

// Broker is a live broker.
type Broker struct {
	ID         int32
	Addr, Rack string
}

// Topic has either an Err or at least one partition.
type Topic struct {
	Name       string
	ID         [16]byte
	Internal   bool
	Err        error
	Partitions []Partition
}

// Partition is where one partition lives. Leader is -1 while it has none.
type Partition struct {
	Leader, LeaderEpoch    int32
	Replicas, ISR, Offline []int32
}

func address(host string, port int32) string { return net.JoinHostPort(host, strconv.Itoa(int(port))) }

// Describe asks any broker about some topics, or about all for nil, once. It
// neither reads nor fills the cache.
func (c *Cluster) Describe(ctx context.Context, topics []string) (*Metadata, error) {
	conn, err := c.shared.AnyConn(ctx)
	if err != nil {
		return nil, err
	}
	return describe(ctx, conn, topics, false)
}

func describe(ctx context.Context, conn *Conn, topics []string, create bool) (*Metadata, error) {
	request := kmsg.NewPtrMetadataRequest()
	request.AllowAutoTopicCreation = create
	if topics != nil {
		request.Topics = make([]kmsg.MetadataRequestTopic, len(topics))
		for i := range topics {
			request.Topics[i].Topic = &topics[i]
		}
	}
	answer, err := conn.Do(ctx, request)
	if err != nil {
		return nil, err
	}
	m, err := parseMetadata(answer.(*kmsg.MetadataResponse))
	if err != nil {
		return nil, err
	}
	for _, name := range topics {
		if m.Topics[name] == nil {
			return nil, Corrupt("the metadata leaves out topic %q", name)
		}
	}
	return m, nil
}

func parseMetadata(response *kmsg.MetadataResponse) (*Metadata, error) {
	if err := Err(response.ErrorCode, nil); err != nil {
		return nil, err
	}
	m := &Metadata{ClusterID: OrEmpty(response.ClusterID), Controller: response.ControllerID, Brokers: map[int32]Broker{}, Topics: map[string]*Topic{}}
	for _, b := range response.Brokers {
		m.Brokers[b.NodeID] = Broker{ID: b.NodeID, Addr: address(b.Host, b.Port), Rack: OrEmpty(b.Rack)}
	}
	for _, t := range response.Topics {
		if t.Topic == nil {
			return nil, Corrupt("the metadata has a topic with no name")
		}
		topic := &Topic{Name: *t.Topic, ID: t.TopicID, Internal: t.IsInternal, Err: Err(t.ErrorCode, nil)}
		m.Topics[topic.Name] = topic
		if topic.Err != nil {
			continue
		}
		if len(t.Partitions) == 0 {
			return nil, Corrupt("the metadata gives topic %q no partition", topic.Name)
		}
		topic.Partitions = make([]Partition, len(t.Partitions))
		seen := make([]bool, len(t.Partitions))
		for _, p := range t.Partitions {
			if p.Partition < 0 || int(p.Partition) >= len(seen) || seen[p.Partition] {
				return nil, Corrupt("the metadata misnumbers the partitions of topic %q", topic.Name)
			}
			seen[p.Partition] = true
			topic.Partitions[p.Partition] = Partition{max(p.Leader, -1), p.LeaderEpoch, p.Replicas, p.ISR, p.OfflineReplicas}
		}
	}
	return m, nil
}

const (
	// unknownTopicGrace is how long a new topic may take to become known to every broker.
	unknownTopicGrace = 2 * time.Second
	// firstRefreshTimeout is how long a refresh waits before it tries another broker. It doubles with each
	// failure, so that a slow cluster can still answer.
	firstRefreshTimeout = 2 * time.Second
)

// Metadata returns the cache, which holds the brokers and the tracked topics. It is
// empty before the first refresh.
func (c *Cluster) Metadata() *Metadata { return c.metadata.Load() }

// Refresh asks for the cache to be renewed soon. It does not wait.
func (c *Cluster) Refresh() { c.refreshNeeded.Raise() }

// Track keeps topics in the cache from the next refresh on.
func (c *Cluster) Track(names ...string) {
	for _, name := range names {
		c.track(name, false)
	}
}

// Create allows the next refresh, and only that one, to create the topic if it is missing.
func (c *Cluster) Create(name string) { c.track(name, true) }

func (c *Cluster) track(name string, create bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if creates, ok := c.tracked[name]; !ok || create && !creates {
		c.tracked[name] = create
		c.Refresh()
	}
}

// CheckTopicName refuses a name that is empty, or longer than Kafka allows. It repeats
// messages.MaxTopicName, because the client does not link the broker's messages.
func CheckTopicName(name string) error {
	if name == "" || len(name) > 249 {
		return fmt.Errorf("topic %.40q: a name has 1 to 249 characters: %w", name, kerr.InvalidTopicException)
	}
	return nil
}

// Topic tracks a topic and waits until the cache has its partitions. With create, a missing topic is created
// if the broker has auto.create.topics.enable.
func (c *Cluster) Topic(ctx context.Context, name string, create bool) (*Topic, error) {
	if err := CheckTopicName(name); err != nil {
		return nil, err
	}
	var unknownSince time.Time
	var last error
	// An error that is already in the cache may be out of date, so only one from a later refresh counts.
	for m, fresh := c.Metadata(), false; ; m, fresh = c.Metadata(), true {
		topic := m.Topics[name]
		switch {
		case topic != nil && topic.Err == nil:
			return topic, nil
		case !fresh:
		case m.Err != nil:
			last = m.Err
		case topic != nil:
			last = fmt.Errorf("topic %q: %w", name, topic.Err)
			if errors.Is(last, kerr.UnknownTopicOrPartition) {
				if unknownSince.IsZero() {
					unknownSince = time.Now()
				} else if time.Since(unknownSince) > unknownTopicGrace {
					return nil, Permanent(last)
				}
			}
		}
		if last != nil && !Retriable(last) {
			return nil, last
		}
		c.track(name, create)
		c.Refresh()
		select {
		case <-m.Stale:
		case <-ctx.Done():
			return nil, withLastFailure(ctx.Err(), last)
		case <-c.ctx.Done():
			return nil, ErrClosed
		}
	}
}

// refreshLoop is the only writer of the cache.
func (c *Cluster) refreshLoop() {
	pool := c.NewPool()
	defer pool.Close()
	var expired <-chan time.Time
	for failures := 0; ; {
		select {
		case <-c.refreshNeeded:
		case <-expired:
		case <-c.ctx.Done():
			return
		}
		old := c.Metadata()
		next, err := c.load(pool, backoff.Nth(failures, firstRefreshTimeout, c.config.RequestTimeout))
		if c.ctx.Err() != nil {
			return
		}
		if err == nil {
			failures = 0
			keepNewer(next, old)
		} else {
			failures++
			if failures == 1 {
				c.config.Logger.Warn("could not refresh the metadata", "error", err)
			}
			next = new(*old)
			next.Err = err
			c.Refresh()
		}
		next.Stale = make(chan struct{})
		c.metadata.Store(next)
		close(old.Stale)
		expired = time.After(c.config.MetadataMaxAge)
		if Sleep(c.ctx, c.Backoff(failures)) != nil {
			return
		}
	}
}

func (c *Cluster) load(pool *Pool, timeout time.Duration) (*Metadata, error) {
	conn, err := pool.AnyConn(c.ctx)
	if err != nil {
		return nil, err
	}
	names := []string{}
	c.mu.Lock()
	tracked := maps.Clone(c.tracked)
	for name := range tracked {
		// If the permission to create stayed set, a topic that has been deleted would come back.
		names, c.tracked[name] = append(names, name), false
	}
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(c.ctx, timeout)
	defer cancel()
	m, err := describe(ctx, conn, names, false)
	if err == nil {
		err = createMissing(ctx, conn, m, tracked)
	}
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		err = conn.disconnected(fmt.Errorf("no metadata within %v", timeout))
	case errors.Is(err, kerr.RebootstrapRequired):
		for _, b := range c.Metadata().Brokers {
			c.noteFailure(b.Addr)
		}
		err = conn.disconnected(err)
	case err == nil && len(m.Brokers) == 0:
		err = conn.disconnected(errors.New("it knows no live broker"))
	}
	if err != nil {
		conn.Disconnect()
		c.noteFailure(conn.addr)
		return nil, err
	}
	return m, nil
}

// createMissing repeats the request, with auto-creation allowed, for the missing topics that may be created.
func createMissing(ctx context.Context, conn *Conn, m *Metadata, tracked map[string]bool) error {
	var missing []string
	for name, create := range tracked {
		if create && errors.Is(m.Topics[name].Err, kerr.UnknownTopicOrPartition) {
			missing = append(missing, name)
		}
	}
	if missing == nil {
		return nil
	}
	created, err := describe(ctx, conn, missing, true)
	if err == nil {
		maps.Copy(m.Topics, created.Topics)
	}
	return err
}

// keepNewer keeps the partitions and leader epochs that the client knows and a lagging broker does not.
func keepNewer(next, old *Metadata) {
	for name, topic := range next.Topics {
		known := old.Topics[name]
		if known == nil || topic.Err != nil || topic.ID != known.ID || topic.ID == [16]byte{} {
			continue
		}
		for i, p := range known.Partitions {
			if i >= len(topic.Partitions) {
				topic.Partitions = append(topic.Partitions, p)
			} else if p.LeaderEpoch > topic.Partitions[i].LeaderEpoch {
				topic.Partitions[i] = p
			}
		}
	}
}
