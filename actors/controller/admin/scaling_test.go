package admin_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/actors/controller/admin"
	"github.com/troupe-mq/troupe/actors/controller/policy"
	"github.com/troupe-mq/troupe/messages"
	"github.com/troupe-mq/troupe/messages/metadata"
	"github.com/troupe-mq/troupe/messages/peer"
	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/messages/wire/wiretest"
)

// allocatedBy counts the bytes that n rounds of each step allocate, with one commit for each
// request. A commit goes from the draft, through its stored delta, to a broker's view.
func allocatedBy(t *testing.T, n int, steps []func(name string) kmsg.Request) uint64 {
	p := policy.New(settings.Default(), rand.NewPCG(1, 2).Uint64)
	view := metadata.NewView(nil, 1, messages.UUID{1}, settings.Default())
	commit := func(draft *policy.Draft) {
		delta, err := metadata.DecodeDelta(draft.Delta().Encode())
		if err != nil {
			t.Fatal(err)
		}
		image, err := view.Apply(delta)
		if err != nil {
			t.Fatal(err)
		}
		view = view.Next(image)
		p.LogEndQueries(image, time.Time{})
	}
	first := p.Draft(view.Image)
	first.Register(1, messages.UUID{1}, peer.Application{})
	commit(first)

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for _, step := range steps {
		for i := range n {
			draft := p.Draft(view.Image)
			if codes := wiretest.Codes(admin.Handle(draft, step(fmt.Sprint("name.", i)))); len(codes) > 0 {
				t.Fatalf("request %d gave %v", i, codes)
			}
			commit(draft)
		}
	}
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestTenTimesTheChangesCostAboutTenTimesAsMuch(t *testing.T) {
	createTopic := func(name string) kmsg.Request {
		return &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{{
			Topic: name, NumPartitions: 1, ReplicationFactor: 1, Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "retention.ms", Value: new("1")}},
		}}}
	}
	deleteTopic := func(name string) kmsg.Request { return &kmsg.DeleteTopicsRequest{TopicNames: []string{name}} }
	createACL := func(name string) kmsg.Request {
		return &kmsg.CreateACLsRequest{Creations: []kmsg.CreateACLsRequestCreation{{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: "orders", ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: "User:" + name, Host: "*", Operation: kmsg.ACLOperationRead, PermissionType: kmsg.ACLPermissionTypeAllow,
		}}}
	}
	deleteACL := func(name string) kmsg.Request {
		return &kmsg.DeleteACLsRequest{Filters: []kmsg.DeleteACLsRequestFilter{{
			ResourceType: kmsg.ACLResourceTypeTopic, ResourceName: new("orders"), ResourcePatternType: kmsg.ACLResourcePatternTypeLiteral,
			Principal: new("User:" + name), Operation: kmsg.ACLOperationAny, PermissionType: kmsg.ACLPermissionTypeAny,
		}}}
	}
	for name, steps := range map[string][]func(string) kmsg.Request{
		"topics": {createTopic, deleteTopic},
		"ACLs":   {createACL, deleteACL},
		"users":  {func(name string) kmsg.Request { return setUser(name, "salt") }},
	} {
		// The trees grow one level deeper, which is all that may be added to the tenfold.
		small, large := allocatedBy(t, 300, steps), allocatedBy(t, 3000, steps)
		t.Logf("%s: %d bytes, then %.1f times that", name, small, float64(large)/float64(small))
		if large > 13*small {
			t.Errorf("300 %s allocate %d bytes, and 3,000 allocate %d", name, small, large)
		}
	}
}
