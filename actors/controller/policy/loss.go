package policy

import (
	"log/slog"
	"slices"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
)

// LostMessage is logged, with the attribute "partition", when that partition waits for an operator.
const LostMessage = "a partition stays offline, because every replica that had all its records has lost data: " +
	"put the real folders back; if it still waits, 'troupe cluster elect --unclean --all' goes on from the newest log"

// replacesFolder reports whether a registering broker's data folder is new, or an older copy of the one that
// its last registered process used.
func (d *Draft) replacesFolder(earlier *metadata.Broker, app peer.Application) bool {
	// Below LossLevel, the last process may have been of a release that does not list its runs. After a
	// restore as a new cluster, there was no last process.
	listed := d.Level >= metadata.LossLevel && !earlier.Incarnation.IsZero()
	return earlier.Disk != app.Disk || listed && !slices.Contains(app.Runs, earlier.Incarnation) ||
		app.Stored != nil && earlier.Stored != nil && app.Stored.Before(*earlier.Stored)
}

// NoteStored records how far a broker has stored the metadata.
func (d *Draft) NoteStored(node messages.NodeID, at metadata.Position) {
	if b := d.Broker(node); d.Level >= metadata.LossLevel && (b.Stored == nil || b.Stored.Before(at)) {
		d.setBroker(b, func(b *metadata.Broker) { b.Stored = &at })
	}
}

// replaceFolder records that a broker's replicas have lost their data. If the broker has brought back the
// folder that an earlier loss was about, it clears that loss instead.
func (d *Draft) replaceFolder(earlier *metadata.Broker, app peer.Application) {
	node := earlier.ID
	loss := metadata.Loss{Node: node, Incarnation: earlier.Incarnation}
	if earlier.Stored != nil {
		loss.Stored = *earlier.Stored
	}
	_, offline := d.updateHosted(node, func(r *partitionEdit) {
		i := slices.IndexFunc(r.losses, func(l metadata.Loss) bool { return l.Node == node && isFolderOf(l, app) })
		if i < 0 {
			r.recordLoss(loss)
			return
		}
		if r.losses[i].Candidate {
			r.suspect = with(r.suspect, node)
		}
		r.forgetLosses(func(l metadata.Loss) bool { return l.Node == node })
	})
	folder := "an older copy"
	if earlier.Disk != app.Disk {
		folder = "another disk's"
	}
	d.Note(slog.LevelWarn, "a broker has come back without the data folder that it last used", "broker", node, "folder", folder, "went_offline", offline)
}

// isFolderOf reports whether a registering broker has the data folder that a loss is about.
func isFolderOf(l metadata.Loss, app peer.Application) bool {
	return slices.Contains(app.Runs, l.Incarnation) && (app.Stored == nil || !app.Stored.Before(l.Stored))
}

// recordLoss records that a replica has lost data. An earlier record is kept, because it says more about
// what was committed.
func (r *partitionEdit) recordLoss(loss metadata.Loss) {
	complete := slices.Contains(r.complete, loss.Node)
	loss.Candidate = complete || slices.Contains(r.suspect, loss.Node)
	if !complete {
		loss.End = messages.EpochEnd{}
	}
	r.disqualify(loss.Node)
	if !slices.ContainsFunc(r.losses, func(l metadata.Loss) bool { return l.Node == loss.Node }) {
		r.losses = append(slices.Clone(r.losses), loss)
	}
}

// disqualify removes a replica from the ISR and from all candidates for leadership.
func (r *partitionEdit) disqualify(node messages.NodeID) {
	r.demote(node)
	r.suspect = without(r.suspect, node)
}

func (r *partitionEdit) forgetLosses(ended func(metadata.Loss) bool) {
	if slices.ContainsFunc(r.losses, ended) {
		r.losses = slices.DeleteFunc(slices.Clone(r.losses), ended)
	}
}
