package workload

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/troupe-mq/troupe/testkit/history"
)

// namedGroup is a group whose offsets are audited. Most commit only once, because a busy group would hide a
// lost commit under its next one. They are audited at the end, since during faults a deposed coordinator may
// still answer.
type namedGroup struct {
	name    string
	history *history.Group
}

func (l *Load) commitOnce(ctx context.Context, _ *rand.Rand) {
	name, p := fmt.Sprint("mark-", len(l.oneTimeGroups)), l.partitions[orders][0]
	group, offset := l.History.Group(name, history.Settings{MinISR: minISR}), int64(len(l.oneTimeGroups))
	l.oneTimeGroups = append(l.oneTimeGroups, namedGroup{name, group})

	commit := group.Commit(p.history, offset, nil)
	var offsets kadm.Offsets
	offsets.AddOffset(p.Topic, p.Partition, offset, -1)
	attempt, cancel := context.WithTimeout(ctx, sessionTimeout)
	defer cancel()
	if l.admin.CommitAllOffsets(attempt, name, offsets) == nil {
		commit.Acknowledge()
		l.count("offset commits, one-time groups")
	}
	sleep(ctx, 2*pace)
}

// auditOffsets fetches what every group has committed.
func (l *Load) auditOffsets(ctx context.Context) {
	l.t.Helper()
	groups := slices.Clone(l.oneTimeGroups)
	for _, g := range l.groups {
		groups = append(groups, namedGroup{g.name, g.history})
	}
	for chunk := range slices.Chunk(groups, 200) {
		var names []string
		for _, g := range chunk {
			names = append(names, g.name)
		}
		asked := l.History.Now()
		var fetched kadm.FetchOffsetsResponses
		l.await("the committed offsets", func() (err error) {
			fetched = l.admin.FetchManyOffsets(kadm.RequireStable(ctx), names...)
			for _, response := range fetched {
				err = errors.Join(err, response.Err, response.Fetched.Error())
			}
			return err
		})
		for _, g := range chunk {
			for _, p := range l.partitionsOf(orders, ledger, stock) {
				offset := int64(-1)
				if found, ok := fetched[g.name].Fetched.Lookup(p.Topic, p.Partition); ok {
					offset = found.At
				}
				g.history.Fetched(p.history, offset, asked)
			}
		}
	}
}
