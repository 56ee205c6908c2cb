//go:build integration

package limits

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/troupe-mq/troupe/messages/batch"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const (
	patience = 2 * time.Minute
	// inside is set for the run of the tests that has namespaces of its own.
	inside = "TROUPE_TEST_IN_NAMESPACE"
)

// TestMain runs the tests again where they may mount file systems, which nothing else
// sees and which end with them.
func TestMain(m *testing.M) {
	if os.Getenv(inside) != "" {
		os.Exit(m.Run())
	}
	runtime.LockOSThread() // The parent-death signal follows the thread.
	again := exec.Command("/proc/self/exe", os.Args[1:]...)
	again.Env, again.Stdout, again.Stderr = append(os.Environ(), inside+"=1"), os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		again.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER
		again.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		again.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := again.Run(); err != nil {
		fmt.Fprintln(os.Stderr, "the tests, in a mount namespace of their own:", err)
		os.Exit(1)
	}
}

func bounded(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	return ctx
}

func connect(t *testing.T, c *rig.Cluster, options ...kgo.Opt) *kgo.Client {
	t.Helper()
	client, err := kgo.NewClient(append(options, kgo.SeedBrokers(c.Addrs()...), kgo.MetadataMinAge(100*time.Millisecond))...)
	rig.Check(t, err)
	t.Cleanup(client.Close)
	return client
}

func batchOf(codec batch.Codec, records int, value []byte) batch.Batch {
	b := batch.Builder{Codec: codec}
	for range records {
		b.Add(time.Now().UnixMilli(), nil, value)
	}
	return b.Build()
}

// produce sends one batch to partition 0, and never retries. An error carries the broker's message.
func produce(addr, topic string, records []byte) error {
	response, err := rig.Request(addr, &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: int32(patience.Milliseconds()),
		Topics: []kmsg.ProduceRequestTopic{{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}}}})
	if err != nil {
		return err
	}
	answer := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	err = kerr.ErrorForCode(answer.ErrorCode)
	if answer.ErrorMessage != nil {
		err = errors.Join(err, errors.New(*answer.ErrorMessage))
	}
	return err
}
