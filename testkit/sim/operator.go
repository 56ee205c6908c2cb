package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/health"
	"github.com/troupe-mq/troupe/messages/registry"
	"github.com/troupe-mq/troupe/testkit/internal/sched"
	"github.com/troupe-mq/troupe/testkit/sim/internal/simregistry"
)

// operatorDelay is how long a partition is offline, with every broker up and no fault, before an operator acts.
const operatorDelay = 3 * time.Second

// forceElections acts as an operator who, once every broker and folder is back, forces an unclean election in each
// partition that has no candidate left.
func (w *world) forceElections(r *sched.Routine) {
	allBack := func() bool { return w.noFaultActive(nil) && w.allRegistered() }
	for {
		before, wereBack := w.image, allBack()
		r.Sleep(operatorDelay)
		if wereBack && allBack() {
			w.forceElectionsIn(func(p namedPartition) bool { return before.Partition(p.id) == p.Partition })
		}
	}
}

func (w *world) allRegistered() bool {
	return !slices.ContainsFunc(w.brokers, func(b *broker) bool { return !b.registered() })
}

// forceElectionsIn forces an unclean election in each of the chosen partitions that waits for one.
func (w *world) forceElectionsIn(chosen func(namedPartition) bool) {
	request := kmsg.NewPtrElectLeadersRequest()
	request.Version, request.ElectionType = 2, 1
	for p := range partitionsOf(w.image) {
		if !p.AwaitsOperator() || !chosen(p) {
			continue
		}
		if !w.mayNeedOperator {
			w.Fail("%v needs an operator, though its settings promise to survive these faults: %+v", p, *p.Partition)
		}
		w.Count("operator", "an election was forced")
		w.Note("operator", "forces an election in %v", p)
		request.Topics = append(request.Topics, kmsg.ElectLeadersRequestTopic{Topic: p.topic, Partitions: []int32{p.id.Index}})
	}
	if len(request.Topics) > 0 {
		w.brokers[0].proc.node.Controller().Admin(request, operatorDelay, func(kmsg.Response, messages.Code) {})
	}
}

// checkHealthFails acts as an operator who runs the health check while the fault makes a failover impossible.
func (f *fault) checkHealthFails(cause string) {
	b := f.victim()
	if !b.stoppable() || f.Loop.OneIn(2) {
		return
	}
	if report := b.checkHealth(f.Routine); report != nil && report.Healthy() {
		f.Fail("%s passed the health check while %s", b.name, cause)
	}
}

// checkHealth runs the health check. It gives nil if no answer comes in time, as from a broker that is killed meanwhile.
func (b *broker) checkHealth(r *sched.Routine) (report *health.Report) {
	b.proc.node.Health(true, func(answer health.Report) {
		b.Count("operator", "a health check was answered")
		report = &answer
	})
	for end := b.Loop.Elapsed() + 6*time.Second; report == nil && b.Loop.Elapsed() < end; {
		r.Sleep(20 * time.Millisecond)
	}
	return report
}

// unhealthy gives the reason why the health check fails, or "".
func (w *world) unhealthy(r *sched.Routine) string {
	if obstacle := w.notConverged(); obstacle != "" {
		return obstacle
	}
	if report := w.brokers[0].checkHealth(r); report != nil {
		return report.Summary()
	}
	return "the check is not answered"
}

// damagedPathIn gives the damaged file or folder that an error names, or "".
func (b *broker) damagedPathIn(err error) string {
	for _, name := range b.damagedPaths {
		if strings.Contains(err.Error(), name+":") {
			return name
		}
	}
	return ""
}

// deleteAsTold acts as an operator who follows a broker's advice to delete a damaged file or folder.
func (b *broker) deleteAsTold(name string) {
	b.Count("operator", "a broker named a spoilt file or folder, which was then deleted")
	b.Note("operator", "deletes %s of %s", name, b.name)
	b.disk.Delete(name)
	clear(b.batchesAtStart)
}

// orderRestores does what the operator's guide says: it orders a restore until no more is needed.
func (f *fault) orderRestores(target *simregistry.Registry, force bool, needed func() bool) {
	operator := target.Store.Connect()
	var order registry.RestoreOrder
	defer operator.Watch(func(state registry.State) { order = state.Restore })()
	for needed() {
		if !order.Pending() {
			f.report("a restore is ordered. The last one said: %q", order.Outcome)
			operator.SetRestore(registry.RestoreOrder{ID: messages.NewUUID(f.Loop.Rand.Uint64), Force: force}, func(error) {})
		}
		f.Sleep(time.Second)
	}
}
