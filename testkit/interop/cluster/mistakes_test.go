//go:build integration

package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

const partitionFolder = topic + "-0"

// backUp copies a folder, and gives the copy.
func (s *fixture) backUp(folder string) string {
	s.t.Helper()
	backup := filepath.Join(s.t.TempDir(), "backup")
	rig.Check(s.t, os.CopyFS(backup, os.DirFS(folder)))
	return backup
}

func (s *fixture) putBack(backup, folder string) {
	s.t.Helper()
	rig.Check(s.t, errors.Join(os.RemoveAll(folder), os.CopyFS(folder, os.DirFS(backup))))
}

// stopInTurn stops the brokers one at a time, so the last is the last in the ISR.
func (s *fixture) stopInTurn() (last *rig.Broker) {
	s.t.Helper()
	for _, last = range s.Brokers {
		rig.Check(s.t, last.Stop())
	}
	return last
}

// awaitRefusal waits until the controller has said that the partition waits for an operator.
func (s *fixture) awaitRefusal() {
	s.t.Helper()
	rig.Eventually(s.t, "the refusal to elect", func() error {
		if s.logged("every replica that had all its records has lost data") == 0 {
			return errors.New("no broker has logged it")
		}
		return nil
	})
	s.wantNoLeader()
	s.neverPasses("lost data", "--unclean")
}

func (s *fixture) wantNoLeader() {
	s.t.Helper()
	if leader := s.state()[0].Leader; leader >= 0 {
		s.t.Fatalf("broker %d leads", leader)
	}
}

// wantEverywhere checks that the topic reads whole, and that each broker has all of it.
func (s *fixture) wantEverywhere(count int) {
	s.t.Helper()
	s.AwaitInSync(topic)
	s.wantNumbered(topic, numbered(0, count))
	for _, b := range s.Brokers {
		if end := s.stored(b, topic, 0).end; end != int64(count) {
			s.t.Errorf("broker %d holds %d records of %d", b.ID, end, count)
		}
	}
}

func TestStartingOnUnmountedVolumesErasesNothing(t *testing.T) {
	for _, minISR := range []int{1, 2} {
		t.Run(fmt.Sprint("min.insync.replicas=", minISR), func(t *testing.T) {
			s := startThree(t, fmt.Sprint("min.insync.replicas=", minISR))
			s.CreateTopic(topic, 1, 3)
			s.writeNumbered(topic, 0, 900)
			rig.Check(t, s.Brokers[0].Stop())
			s.writeNumbered(topic, 900, 1000)
			for _, b := range s.Brokers {
				if b.Running() {
					rig.Check(t, b.Stop())
				}
				rig.Check(t, os.Rename(b.Dir, b.Dir+".real"))
			}
			s.Start()
			s.awaitRefusal()

			for _, b := range s.Brokers {
				rig.Check(t, b.Stop())
				b.Wipe()
				rig.Check(t, os.Rename(b.Dir+".real", b.Dir))
				b.Start()
				if b == s.Brokers[0] {
					s.neverPasses("lost data") // This folder lacks the last hundred.
					s.wantNoLeader()
				}
			}
			s.wantEverywhere(1000)
			s.awaitHealthy()
		})
	}
}

func TestAPartitionFolderFromABackupCutsNoOtherReplica(t *testing.T) {
	for _, minISR := range []int{1, 2} {
		t.Run(fmt.Sprint("min.insync.replicas=", minISR), func(t *testing.T) {
			s := startThree(t, fmt.Sprint("min.insync.replicas=", minISR))
			s.CreateTopic(topic, 1, 3)
			s.writeNumbered(topic, 0, 1000)
			folder := filepath.Join(s.stopInTurn().Dir, partitionFolder)
			backup := s.backUp(folder)
			s.Start().AwaitInSync(topic)
			s.writeNumbered(topic, 1000, 2000)
			last := s.stopInTurn()

			s.putBack(backup, folder)
			last.Start()
			last.AwaitLog("a replica withdrew from the ISR")
			s.wantNoLeader()
			s.Start()
			s.wantEverywhere(2000)
		})
	}
}

func TestARemovedPartitionFolderIsNotElectedHoweverLongTheOthersTake(t *testing.T) {
	for _, stop := range []string{"clean", "killed"} {
		t.Run(stop, func(t *testing.T) {
			s := startThree(t, "unclean.recovery.wait.ms=0")
			s.CreateTopic(topic, 1, 3)
			s.writeNumbered(topic, 0, 1000)
			last := s.Brokers[2]
			last.Await("its list of logs", func() error {
				list, err := os.ReadFile(filepath.Join(last.Dir, "troupe.logs"))
				return errors.Join(err, lacking(string(list), topic))
			})
			rig.Check(t, errors.Join(s.Brokers[0].Stop(), s.Brokers[1].Stop()))
			if stop == "killed" {
				last.Kill()
			} else {
				rig.Check(t, last.Stop())
			}

			rig.Check(t, os.RemoveAll(filepath.Join(last.Dir, partitionFolder)))
			last.Start()
			s.awaitRefusal()
			s.Start()
			if stop == "killed" {
				// The removed log's end offset is unknown, so the controller cannot prove that another replica is as long.
				s.neverPasses("lost data", "--unclean")
				s.troupe("elect", topic, "0", "--unclean", "--yes")
			}
			s.wantEverywhere(1000)
		})
	}
}

func TestALogWithoutItsOldestSegmentAndCheckpointCutsNoOtherReplica(t *testing.T) {
	for _, stop := range []string{"clean", "killed"} {
		t.Run(stop, func(t *testing.T) {
			s := startThree(t, "min.insync.replicas=2")
			s.CreateTopic(topic, 1, 3, "internal.segment.bytes=4000")
			s.writeNumbered(topic, 0, 1000)
			b := s.leader(topic, 0)
			if stop == "killed" {
				b.Kill()
			} else {
				rig.Check(t, b.Stop())
			}
			for _, name := range []string{"troupe.checkpoint", "00000000000000000000.log"} {
				rig.Check(t, os.RemoveAll(filepath.Join(b.Dir, partitionFolder, name)))
			}

			b.Start()
			b.AwaitLog("copying a log again")
			s.AwaitInSync(topic)
			s.troupe("elect", topic, "0")
			rig.Eventually(t, "the healed replica to lead", func() error {
				if leader := s.state()[0].Leader; leader != b.ID {
					return fmt.Errorf("broker %d leads", leader)
				}
				return nil
			})
			s.wantEverywhere(1000)
		})
	}
}

// launchOn prepares a broker on new ports, with the node ID of another, on a copy of a folder.
func (s *fixture) launchOn(folder string, id int32, consul *rig.Consul, flags ...string) *rig.Broker {
	s.t.Helper()
	b := rig.NewTroupe(s.t, rig.TroupeConfig{Consul: consul}).Broker(1)
	b.ID, b.Command[slices.Index(b.Command, "--node-id")+1] = id, fmt.Sprint(id)
	b.Command = append(b.Command, flags...)
	s.putBack(folder, b.Dir)
	return b
}

func wantLastLine(t *testing.T, command []string, words ...string) {
	t.Helper()
	_, stderr, err := rig.Exec("", command...)
	lines := strings.Split(strings.TrimSpace(stderr), "\n")
	if err == nil || lacking(lines[len(lines)-1], words...) != nil {
		t.Fatalf("want %q, got %v:\n%s", words, err, stderr)
	}
}

func TestAnOldCopyOfAFolderDisplacesNobodyAndReusesNoOffset(t *testing.T) {
	s := startThree(t)
	s.CreateTopic(topic, 1, 1)
	s.writeNumbered(topic, 0, 100)
	original := s.leader(topic, 0)
	rig.Check(t, original.Stop())
	twin := s.launchOn(original.Dir, original.ID, s.Consul)
	s.Start()
	s.writeNumbered(topic, 100, 200)

	// A service manager would try again and again.
	for range 3 {
		wantLastLine(t, twin.Command, "runs on a copy of the data folder", "is in use by the broker at")
	}
	s.writeNumbered(topic, 200, 300)

	// With the original gone the copy may run, but it must not lead a partition in which it lags.
	original.Kill()
	twin.Start()
	s.awaitRefusal()
	rig.Check(t, twin.Stop())
	s.Start()
	s.wantNumbered(topic, numbered(0, 300))
}

func TestAReplacedSoleReplicaWaitsForTheOperator(t *testing.T) {
	s := startThree(t)
	s.CreateTopic(topic, 1, 1)
	s.writeNumbered(topic, 0, 100)
	b := s.leader(topic, 0)
	b.Kill()
	b.Wipe()
	b.Start()
	s.awaitRefusal()
	s.troupe("elect", "--unclean", "--all", "--yes")
	s.writeNumbered(topic, 0, 10)
	s.wantNumbered(topic, numbered(0, 10))
}
