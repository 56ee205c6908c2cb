//go:build hosts && linux

package hosts

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const insideVariable = "HOSTS_TEST_INSIDE"

// isolate runs the test again in a network and a mount namespace of its own, and
// reports whether this process is that second run. All that it makes there, the names
// of further namespaces too, ends with it, however it ends.
func isolate(t *testing.T) (inside bool) {
	if os.Getenv(insideVariable) != "" {
		interfaces, err := net.Interfaces()
		rig.Check(t, err)
		for _, i := range interfaces {
			if i.Flags&net.FlagUp != 0 {
				t.Fatalf("%s is set, but %s is up, so this is no new namespace", insideVariable, i.Name)
			}
		}
		rig.Check(t, syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""))
		return true
	}
	for _, program := range []string{"ip", "nft", "curl"} {
		_, err := exec.LookPath(program)
		rig.Check(t, err)
	}
	run := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	// Nothing can be downloaded inside.
	run.Env = append(os.Environ(), insideVariable+"=1", "RIG_TROUPE="+rig.TroupePath(t),
		"PATH="+os.Getenv("PATH")+":"+filepath.Dir(rig.ConsulPath(t)))
	run.Stdout, run.Stderr = os.Stdout, os.Stderr
	run.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	runtime.LockOSThread() // The death signal follows the thread.
	defer runtime.UnlockOSThread()
	if err := run.Start(); err != nil {
		t.Fatalf("make namespaces, which needs root: %v", err)
	}
	rig.Check(t, run.Wait())
	return false
}

// host is a network namespace with one cable to the bridge. The test's clients are on the bridge itself.
type host struct {
	t        *testing.T
	id       int32
	name, ip string
}

func wire(t *testing.T) (hosts []*host) {
	rig.Output(t, `link set lo up
link add switch type bridge
address add 10.0.0.254/24 dev switch
link set switch up
`, "ip", "-batch", "-")
	for id := int32(1); id <= 3; id++ {
		h := &host{t, id, fmt.Sprint("host", id), fmt.Sprint("10.0.0.", id)}
		rig.Output(t, fmt.Sprintf(`netns add %[1]s
link add %[1]s type veth peer name eth0 netns %[1]s
link set %[1]s master switch up
`, h.name), "ip", "-batch", "-")
		rig.Output(t, fmt.Sprintf(`link set lo up
address add %s/24 dev eth0
link set eth0 up
`, h.ip), "ip", "-netns", h.name, "-batch", "-")
		hosts = append(hosts, h)
	}
	// A bridge takes the least address of its ports unless it has one, and so would change it at a cut.
	rig.Output(t, "", "ip", "link", "set", "switch", "address", "02:00:00:00:00:fe")
	return hosts
}

// on gives a command line that runs on the host.
func (h *host) on(command ...string) []string {
	return append([]string{"ip", "netns", "exec", h.name}, command...)
}

// cutOff takes the host off the bridge. Its link stays up, so its packets are dropped with no error.
func (h *host) cutOff() (mend func()) {
	rig.Output(h.t, "", "ip", "link", "set", h.name, "nomaster")
	return func() { rig.Output(h.t, "", "ip", "link", "set", h.name, "master", "switch") }
}

// cutPeers drops the packets between this broker and the others. Clients and Consul still pass.
func (h *host) cutPeers() (mend func()) {
	rig.Output(h.t, `table inet cut {
	chain in {
		type filter hook input priority 0
		iifname eth0 tcp dport 9093 drop
		iifname eth0 tcp sport 9093 drop
	}
	chain out {
		type filter hook output priority 0
		oifname eth0 tcp dport 9093 drop
		oifname eth0 tcp sport 9093 drop
	}
}
`, h.on("nft", "-f", "-")...)
	return func() { rig.Output(h.t, "", h.on("nft", "delete", "table", "inet", "cut")...) }
}
