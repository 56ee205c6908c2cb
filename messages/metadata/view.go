package metadata

import (
	"cmp"
	"maps"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/table"
)

// NoBrokerEpoch is the epoch of a process whose registration has not committed.
const NoBrokerEpoch int64 = -1

// View is the metadata as one broker process sees it: an [Image], the process's own registration, and the
// settings that result. It is immutable.
type View struct {
	*Image
	Self messages.NodeID
	// Incarnation names this process.
	Incarnation messages.UUID
	// BrokerEpoch is the epoch of this process's registration, or [NoBrokerEpoch]
	// if the image has none, or has another process's. Without an epoch, the
	// process must not act on what the image says about Self.
	BrokerEpoch int64
	// Settings stays the same pointer until a dynamic broker setting changes.
	Settings *settings.Broker

	defaults *settings.Topic
	// overridden has the settings of the topics that do not use the defaults pointer.
	overridden table.Table[idRow[settings.Topic]]
}

// NewView returns a process's first view. A nil image is an empty one.
func NewView(im *Image, self messages.NodeID, incarnation messages.UUID, static *settings.Broker) *View {
	first := &View{Image: EmptyImage(), Self: self, Incarnation: incarnation, Settings: static.WithDynamic(nil, nil)}
	first.defaults = first.Settings.ForTopic(nil)
	if im == nil {
		im = first.Image
	}
	return first.Next(im)
}

// Next returns the same process's view of another image. It resolves settings
// again only where they may have changed.
func (v *View) Next(im *Image) *View {
	next := *v
	next.Image, next.BrokerEpoch = im, NoBrokerEpoch
	if b := im.Broker(v.Self); b != nil && b.Incarnation == v.Incarnation {
		next.BrokerEpoch = b.Epoch
	}
	if !maps.Equal(im.Configs[messages.NoNode], v.Configs[messages.NoNode]) || !maps.Equal(im.Configs[v.Self], v.Configs[v.Self]) {
		next.Settings = v.Settings.WithDynamic(im.Configs[messages.NoNode], im.Configs[v.Self])
		if defaults := next.Settings.ForTopic(nil); *defaults != *v.defaults {
			next.defaults = defaults
		}
	}

	resolve := func(t *Topic) {
		resolved, before := next.Settings.ForTopic(t.Config), v.TopicSettings(v.TopicByID(t.ID))
		switch {
		case before != nil && *resolved == *before:
			resolved = before
		case *resolved == *next.defaults:
			resolved = next.defaults
		}
		if resolved == next.defaults {
			next.overridden = next.overridden.Without(idRow[settings.Topic]{id: t.ID})
		} else {
			next.overridden = next.overridden.With(idRow[settings.Topic]{t.ID, resolved})
		}
	}
	for before, after := range im.ChangedTopics(v.Image) {
		switch {
		case after == nil:
			next.overridden = next.overridden.Without(idRow[settings.Topic]{id: before.ID})
		case before == nil || !maps.Equal(before.Config, after.Config):
			resolve(after)
		}
	}
	if next.defaults != v.defaults {
		for t := range im.Topics.All() {
			resolve(t)
		}
	}
	return &next
}

// Registered reports whether the image holds this process's registration.
func (v *View) Registered() bool { return v.BrokerEpoch != NoBrokerEpoch }

// TopicSettings returns the settings on this broker of one of the view's topics, or nil for a
// nil topic. From view to view, the pointer changes only when a value does.
func (v *View) TopicSettings(t *Topic) *settings.Topic {
	if t == nil {
		return nil
	}
	row, _ := v.overridden.Get(idRow[settings.Topic]{id: t.ID})
	return cmp.Or(row.value, v.defaults)
}
