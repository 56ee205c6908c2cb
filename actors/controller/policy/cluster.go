package policy

import (
	"log/slog"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/rights"
)

const producerIDBlock = 1000

// TakeOver records a new controller, and gives a new cluster its ID. The new controller's static settings
// apply from here on.
func (d *Draft) TakeOver(self messages.NodeID) {
	d.Controller, d.tookOver = self, true
	if d.ClusterID == "" {
		d.ClusterID = messages.NewUUID(d.policy.random).String()
	}
	for id := range d.allPartitions() {
		d.update(id, nil)
	}
}

// RaiseLevel raises the feature level to one that every registered broker supports.
func (d *Draft) RaiseLevel(level metadata.FeatureLevel) {
	d.Level = level
	d.Note(slog.LevelInfo, "raised the feature level; brokers of releases that lack it can no longer join", "feature_level", level)
}

// AllocateProducerIDs reserves the IDs from first to first+count-1.
func (d *Draft) AllocateProducerIDs() (first int64, count int32) {
	first = d.NextProducerID
	d.NextProducerID += producerIDBlock
	return first, producerIDBlock
}

// SetConfig replaces the dynamic settings of a broker or, for NoNode, those of the cluster.
func (d *Draft) SetConfig(node messages.NodeID, config map[string]string) {
	d.Configs = d.ConfigsWith(node, config)
	if node != messages.NoNode {
		d.Note(slog.LevelInfo, "changed a broker's settings", "broker", node, "settings", config)
		return
	}
	d.Settings = d.Settings.WithDynamic(config, nil)
	clear(d.resolved)
	for id := range d.allPartitions() {
		d.update(id, nil)
	}
	d.growTopics() // A broker may no longer be decommissioned.
	d.Note(slog.LevelInfo, "changed the cluster's settings", "settings", config)
}

// PutUser adds a user, or replaces the one of that name. A user without credentials is deleted.
func (d *Draft) PutUser(user rights.User) {
	if d.Access.Decoy.IsZero() {
		d.Access.Decoy = messages.NewUUID(d.policy.random)
	}
	if len(user.Credentials) == 0 {
		d.Access.Users = d.Access.Users.Without(user)
	} else {
		d.Access.Users = d.Access.Users.With(user)
	}
}

// bootstrap creates a broker's bootstrap user as a super user, unless that name has been bootstrapped
// before. It replaces an existing user of that name, whom anyone could have created before ACLs were
// enforced. user may be nil.
func (d *Draft) bootstrap(user *rights.User) {
	if user == nil || slices.Contains(d.Access.Bootstrapped, user.Name) {
		return
	}
	existing := d.Access.User(user.Name)
	made := *user
	made.Super = true
	d.PutUser(made)
	d.Access.Bootstrapped = append(slices.Clip(d.Access.Bootstrapped), made.Name)
	d.Note(slog.LevelInfo, "made the bootstrap user", "user", made.Name, "replaced", existing != nil)
}
