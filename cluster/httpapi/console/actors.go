package console

import (
	"cmp"
	"math"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/cluster/httpapi/apierror"
	"github.com/troupe-mq/troupe/messages/stats"
)

// activity describes one actor, or all the actors of one kind, which have the same parent.
type activity struct {
	Kind string `json:"kind"`
	// Parent is the name of the supervising actor, or empty at the top of the tree.
	Parent   string      `json:"parent"`
	Mailbox  int         `json:"mailbox"`
	Handled  int64String `json:"handled"`
	Restarts int64       `json:"restarts"`
}

type actorAnswer struct {
	Name string `json:"name"`
	activity
	LastFailure string `json:"lastFailure"`
}

type branchAnswer struct {
	activity
	Actors int `json:"actors"`
}

func actorKey(a stats.Actor) string { return a.Kind + "\x00" + a.Name }

func listActors(c *call) (any, error) {
	if err := c.RequireCluster(kmsg.ACLOperationDescribe); err != nil {
		return nil, err
	}
	id, err := parseNumber("broker", c.r.PathValue("broker"), 0, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	if c.View.Broker(int32(id)) == nil {
		return nil, apierror.NotFound.New("There is no broker %d.", id)
	}
	status, err := c.statusOf(int32(id), stats.Request{Actors: true})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(status.Actors, func(a, b stats.Actor) int {
		return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
	branches, kind := []branchAnswer{}, c.query.Get("kind")
	var all []stats.Actor
	for _, a := range status.Actors {
		if len(branches) == 0 || branches[len(branches)-1].Kind != a.Kind {
			branches = append(branches, branchAnswer{activity: activity{Kind: a.Kind, Parent: a.Parent}})
		}
		b := &branches[len(branches)-1]
		b.Actors, b.Mailbox, b.Handled, b.Restarts = b.Actors+1, b.Mailbox+a.Mailbox, b.Handled+int64String(a.Handled), b.Restarts+a.Restarts
		if (kind == "" || kind == a.Kind) && c.matches(a.Name) && (!c.flag("troubled") || a.Mailbox > 0 || a.Restarts > 0) {
			all = append(all, a)
		}
	}
	actors, page := paginate(c, all, actorKey)
	items := mapped(actors, func(a stats.Actor) actorAnswer {
		return actorAnswer{a.Name, activity{a.Kind, a.Parent, a.Mailbox, int64String(a.Handled), a.Restarts}, truncate(a.LastFailure)}
	})
	return struct {
		list[actorAnswer]
		Branches []branchAnswer `json:"branches"`
	}{list[actorAnswer]{items, page, []unreachableBroker{}}, branches}, nil
}
