package sim

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(800)
	os.Exit(m.Run())
}

func TestFixedSeeds(t *testing.T) {
	var summary Summary
	Sweep(1, fixedSeeds, runtime.GOMAXPROCS(0), "", func(result Result) bool {
		// The first seed with a kind of fault is run again, since each kind has paths of its own.
		for _, kind := range faultKinds {
			if fault := (Counter{Group: "faults", Name: kind.name}); result.Counts[fault] > 0 && summary.Counts[fault] == 0 {
				if Run(result.Seed, Options{}).Hash != result.Hash {
					t.Errorf("seed %d, the first with the fault %q, gave two traces", result.Seed, kind.name)
				}
				break
			}
		}
		summary.Add(result)
		if result.Err != nil {
			t.Error(Explain(result, 80))
		}
		return result.Err == nil
	})
	if t.Failed() || fixedSeeds < 100 {
		return
	}
	// A rare kind may have missed these seeds, and is then given to each until it is injected.
	for _, kind := range faultKinds {
		fault := Counter{Group: "faults", Name: kind.name}
		for seed := uint64(1); summary.Counts[fault] == 0; seed++ {
			if seed > fixedSeeds {
				t.Fatalf("no seed had the fault %q", kind.name)
			}
			result := Run(seed, Options{Fault: kind.name})
			summary.Add(result)
			if result.Err != nil {
				t.Fatal(Explain(result, 80))
			}
		}
	}
}

func TestASeedAlwaysGivesTheSameTrace(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	want := Run(1, Options{}).Hash
	for i := range repeats {
		runtime.GOMAXPROCS(1 + i%2)
		if got := Run(1, Options{}).Hash; got != want {
			t.Fatalf("run %d gave trace %x, and the first %x", i, got, want)
		}
	}
	if Run(2, Options{}).Hash == want {
		t.Fatal("another seed gave the same trace")
	}
}

// Other seeds take other paths, on which the order of a map may decide something.
func TestATimelineChangesNothing(t *testing.T) {
	Sweep(2, fixedSeeds/8, 1, "", func(quiet Result) bool {
		var timeline bytes.Buffer
		if loud := Run(quiet.Seed, Options{Timeline: &timeline}); loud.Hash != quiet.Hash || timeline.Len() == 0 {
			t.Errorf("seed %d gave trace %x, and %x with a timeline", quiet.Seed, quiet.Hash, loud.Hash)
		}
		return true
	})
}

func TestAFailureSaysHowToReplayIt(t *testing.T) {
	result := Run(3, Options{Timeline: &bytes.Buffer{}, Verbose: true})
	result.Err = errors.New("the cause")
	text := Explain(result, 10)
	if !strings.Contains(text, "has stopped\n") || !strings.HasSuffix(text, "\n\nseed 3 failed: the cause\nreplay it with: make sim SEED=3\n") ||
		strings.Contains(text, "another course") {
		t.Fatal(text)
	}
}
