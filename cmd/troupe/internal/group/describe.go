package group

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/display"
)

type description struct {
	Name            string         `json:"name"`
	Type            string         `json:"type"`
	State           string         `json:"state"`
	Assignor        string         `json:"assignor"`
	Lag             *display.Count `json:"lag"`
	RebalancedAt    time.Time      `json:"rebalanced_at,omitzero"`
	RebalanceReason string         `json:"rebalance_reason,omitempty"`
	Members         []member       `json:"members"`
	Partitions      []partition    `json:"partitions"`
	Transactions    []transaction  `json:"transactions"`
}

type member struct {
	ID         string `json:"id"`
	InstanceID string `json:"instance_id,omitempty"`
	ClientID   string `json:"client_id"`
	Host       string `json:"host"`
	Partitions int    `json:"partition_count"`
}

type partition struct {
	Topic       string         `json:"topic"`
	Partition   int32          `json:"partition"`
	Committed   *int64         `json:"committed_offset"`
	Stable      *int64         `json:"stable_offset"`
	End         *int64         `json:"end_offset"`
	Lag         *display.Count `json:"lag"`
	LagSeconds  *float64       `json:"lag_seconds"`
	CommittedAt time.Time      `json:"committed_at,omitzero"`
	// Owner is a member's ID.
	Owner string `json:"owner,omitempty"`
	Host  string `json:"host,omitempty"`

	behind *time.Duration
}

// transaction is an open one that holds the group up.
type transaction struct {
	ID         string    `json:"transactional_id,omitempty"`
	ProducerID int64     `json:"producer_id"`
	Started    time.Time `json:"started_at,omitzero"`
	Expires    time.Time `json:"expires_at,omitzero"`
	// Records names the partitions where it hides what follows, and Offsets those where it has a commit pending.
	Records []string `json:"holds_records"`
	Offsets []string `json:"holds_offsets"`
}

func describeCommand(p cli.Process) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "describe NAME",
		Short: "Show who reads each partition, how far behind, and why",
		Long: `Show who reads each of a group's partitions, how far behind it is, and why.

LAG counts the offsets that are left to read, and BEHIND is the age of the first record
among them. An open transaction that holds the group up is listed below the partitions.
Kafka does not tell the time of a commit or the reason for a rebalance.`,
		Example: "  troupe group describe billing\n  troupe group describe billing --json",
		Args:    cli.Args("NAME"), ValidArgsFunction: p.Complete(cli.GroupNames),
	}
	return cli.Named("group", p.Remote(cmd, func(ctx context.Context, s *cli.Session, args []string) error {
		group, err := s.Group(ctx, args[0])
		if err != nil {
			return err
		}
		backlog, err := s.Admin.Backlog(ctx, group.Name)
		if err != nil {
			return err
		}
		var open []client.Transaction
		if len(group.Pending) > 0 || slices.ContainsFunc(backlog, func(b client.Backlog) bool { return b.Stable < b.End }) {
			open, err = s.Admin.Transactions(ctx)
			if ctx.Err() != nil {
				return ctx.Err()
			} else if err != nil {
				s.Warnf("%v", err)
			}
		}
		d := describe(group, backlog, open)
		return s.Print(d, d.draw)
	}))
}

// hostOf drops the slash that Java's way of writing an address leaves.
func hostOf(m client.GroupMember) string { return strings.TrimPrefix(m.Host, "/") }

func describe(group client.Group, backlog []client.Backlog, open []client.Transaction) *description {
	d := &description{
		Name: group.Name, Type: group.Type, State: group.State, Assignor: group.Assignor, Lag: new(display.Count),
		RebalancedAt: group.RebalancedAt, RebalanceReason: group.RebalanceReason,
		Members: []member{}, Partitions: []partition{}, Transactions: blockingTransactions(group, backlog, open),
	}
	for _, m := range group.Members {
		d.Members = append(d.Members, member{m.ID, m.InstanceID, m.ClientID, hostOf(m), len(m.Partitions)})
	}
	owners := ownersOf(group)
	for _, b := range backlog {
		p := partition{
			Topic: b.Partition.Topic, Partition: b.Partition.Partition, Committed: cli.Known(b.Committed), Stable: cli.Known(b.Stable), End: cli.Known(b.End),
			Lag: cli.Known(display.Count(b.Records)), LagSeconds: cli.Known(b.Behind.Seconds()), behind: cli.Known(b.Behind),
			CommittedAt: b.CommittedAt, Owner: owners[b.Partition].ID, Host: hostOf(owners[b.Partition]),
		}
		if p.Lag != nil && d.Lag != nil {
			*d.Lag += *p.Lag
		} else {
			d.Lag = nil
		}
		d.Partitions = append(d.Partitions, p)
	}
	return d
}

func blockingTransactions(group client.Group, backlog []client.Backlog, open []client.Transaction) []transaction {
	// A commit is pending even if its transaction cannot be listed.
	for _, pending := range group.Pending {
		if !slices.ContainsFunc(open, func(t client.Transaction) bool { return t.ProducerID == pending.ProducerID }) {
			open = append(open, client.Transaction{ProducerID: pending.ProducerID, Started: pending.Since})
		}
	}
	blocking := []transaction{}
	for _, o := range open {
		t := transaction{ID: o.ID, ProducerID: o.ProducerID, Started: o.Started, Records: []string{}, Offsets: []string{}}
		if o.Timeout > 0 {
			t.Expires = o.Started.Add(o.Timeout)
		}
		for _, b := range backlog {
			if b.Stable < b.End && slices.Contains(o.Partitions, b.Partition) {
				t.Records = append(t.Records, b.Partition.String())
			}
		}
		for _, pending := range group.Pending {
			for tp := range pending.Offsets {
				if pending.ProducerID == o.ProducerID {
					t.Offsets = append(t.Offsets, tp.String())
				}
			}
		}
		slices.Sort(t.Offsets)
		if len(t.Records)+len(t.Offsets) > 0 {
			blocking = append(blocking, t)
		}
	}
	return blocking
}

func (d *description) draw(page *display.Page) {
	page.Field("Group", d.Name)
	page.Field("State", d.State+", with "+display.Plural(len(d.Members), "member"))
	page.Field("Protocol", strings.TrimSuffix(d.Type+", "+d.Assignor, ", "))
	if d.Lag != nil {
		page.Field("Lag", display.Plural(*d.Lag, "record"))
	} else {
		page.Field("Lag", display.Alert("unknown, since a partition is offline"))
	}
	page.Field("Rebalanced", strings.Trim(display.Ago(d.RebalancedAt)+": "+d.RebalanceReason, ": "))
	if len(d.Partitions) > 0 {
		page.Gap()
		names := d.shortNames()
		table := page.Table("TOPIC", "PARTITION", "COMMITTED", "END", "LAG", "BEHIND", "LAST COMMIT", "OWNER", "HOST")
		for _, p := range d.Partitions {
			table.Row(p.Topic, p.Partition, p.Committed, p.End, p.Lag, p.behind, display.Ago(p.CommittedAt), names[p.Owner], p.Host)
		}
	}
	if len(d.Members) > 0 {
		page.Gap()
		table := page.Table("MEMBER", "CLIENT", "HOST", "PARTITIONS")
		for _, m := range d.Members {
			table.Row(m.ID, m.ClientID, m.Host, m.Partitions)
		}
	}
	for _, t := range d.Transactions {
		page.Gap()
		t.draw(page)
	}
}

// shortNames gives members names that fit a table: the instance ID, or else the member ID
// with as little of its random end as keeps them all apart.
func (d *description) shortNames() map[string]string {
	const uuidTail = len("-0000-0000-0000-000000000000")
	names, taken := map[string]string{}, map[string]int{}
	for _, m := range d.Members {
		name := m.ID
		if cut := len(name) - uuidTail; cut > 0 && strings.Count(name[cut:], "-") == 4 && name[cut] == '-' {
			name = name[:cut]
		}
		names[m.ID] = cmp.Or(m.InstanceID, name)
		taken[names[m.ID]]++
	}
	for id, name := range names {
		if taken[name] > 1 {
			names[id] = id
		}
	}
	return names
}

func (t transaction) draw(page *display.Page) {
	who := fmt.Sprintf("of producer %d", t.ProducerID)
	if t.ID != "" {
		who = fmt.Sprintf("%s (producer %d)", t.ID, t.ProducerID)
	}
	page.Alertf("Transaction %s has been open for %s.", who, display.Duration(time.Since(t.Started)))
	if len(t.Records) > 0 {
		page.Linef("  Readers of committed records wait for it in %s.", strings.Join(t.Records, ", "))
	}
	if len(t.Offsets) > 0 {
		page.Linef("  It holds the group's next commit for %s, where a new owner waits for it.", strings.Join(t.Offsets, ", "))
	}
	if !t.Expires.IsZero() {
		page.Linef("  Unless its producer ends it, it times out in %s.", display.Duration(time.Until(t.Expires)))
	}
}
