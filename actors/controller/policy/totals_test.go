package policy_test

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/actors/controller/policy"
)

// A policy follows the changes from image to image. It must know what a new one would count.
func TestRunningTotalsAgreeWithAFreshCount(t *testing.T) {
	commands := rapid.SampledFrom([]string{
		"create %s partitions=3 replicas=1", "create %s replicas=2", "delete %s", "widen %s 5", "reassign %s-0 2,0", "cancel %s-0",
	})
	describe := func(d *policy.Draft) string {
		assignments, _ := d.Place(nil, 2, 2)
		return fmt.Sprint(d.PartitionCount(), assignments, d.Colliding("a_b") != nil)
	}
	rapid.Check(t, func(t *rapid.T) {
		c := rackedCluster(4, 1)
		for range 10 {
			for range rapid.IntRange(1, 3).Draw(t, "decisions") {
				c.run(fmt.Sprintf(commands.Draw(t, "command"), rapid.SampledFrom([]string{"a.b", "a_b", "c"}).Draw(t, "topic")))
			}
			c.run(fmt.Sprint(rapid.SampledFrom([]string{"fence ", "unfence "}).Draw(t, "change"), rapid.IntRange(0, 1).Draw(t, "broker")))
			drafted := describe(c.draft)
			c.commit()
			fresh := policy.New(c.static, nil)
			fresh.LogEndQueries(c.image, c.now)
			if want := describe(fresh.Draft(c.image)); drafted != want || describe(c.draft) != want || c.policy.Offline() != fresh.Offline() {
				t.Fatalf("the draft had %s and the next has %s, want %s; %d offline, want %d", drafted, describe(c.draft), want, c.policy.Offline(), fresh.Offline())
			}
		}
	})
}
