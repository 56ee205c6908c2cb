package state

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

type place struct {
	key  string
	time int64
}

func contents(t *rapid.T, kv KV) map[string]string {
	all := map[string]string{}
	if err := kv.Scan("\x01", "\xff\xff", func(key string, value []byte) bool {
		all[key] = string(value)
		return true
	}); err != nil {
		t.Fatal(err)
	}
	delete(all, checkpointKey)
	return all
}

// The model is two maps: what the task sees, and what has committed.
func TestStoreAgreesWithAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		must := func(err error) {
			if err != nil {
				t.Fatal(err)
			}
		}
		kv, replica, cache := Memory().KV(""), Memory().KV(""), NewCache(rapid.IntRange(0, 4000).Draw(t, "cache"))
		s := Open("s", kv, cache, must)
		seen, committed := map[place]string{}, map[place]string{}
		keys, times := rapid.SampledFrom([]string{"", "a", "aa"}), rapid.Int64Range(0, 8)
		inOrder := func() []place {
			return slices.SortedFunc(maps.Keys(seen), func(a, b place) int { return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.key, b.key)) })
		}
		change := func(t *rapid.T, value []byte) {
			p := place{keys.Draw(t, "key"), times.Draw(t, "time")}
			e := s.Entry(TimedKey(nil, Window, []byte(p.key), p.time, 0))
			if string(e.Value()) != seen[p] {
				t.Fatalf("%v is %q, want %q", p, e.Value(), seen[p])
			}
			s.Set(e, value)
			if value == nil {
				delete(seen, p)
			} else {
				seen[p] = string(value)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"set":    func(t *rapid.T) { change(t, Cell(nil, 0, rapid.SliceOfN(rapid.Byte(), 0, 40).Draw(t, "value"))) },
			"delete": func(t *rapid.T) { change(t, nil) },
			"scan": func(t *rapid.T) {
				key, from, to := keys.Draw(t, "key"), times.Draw(t, "from"), times.Draw(t, "to")
				var got, want []string
				for _, p := range inOrder() {
					if p.key == key && from <= p.time && p.time <= to {
						want = append(want, seen[p])
					}
				}
				lower, upper := TimeRange(Window, []byte(key), from, to)
				s.Scan(lower, upper, func(_ string, cell []byte) bool {
					got = append(got, string(cell))
					return true
				})
				if !slices.Equal(got, want) {
					t.Fatalf("scanned %q, want %q", got, want)
				}
			},
			"sweep": func(t *rapid.T) {
				horizon, limit := times.Draw(t, "horizon"), rapid.IntRange(1, 3).Draw(t, "limit")
				want := slices.DeleteFunc(inOrder(), func(p place) bool { return p.time > horizon })
				want = want[:min(limit, len(want))]
				var got []place
				if s.Due(Window, horizon) {
					s.Expire(Window, horizon, limit, func(key string, _ []byte) {
						at, _ := Times(key)
						got = append(got, place{string(UserKey(key)), at})
						delete(seen, got[len(got)-1])
					})
				}
				if !slices.Equal(got, want) || len(got) < limit && s.Due(Window, horizon) {
					t.Fatalf("swept %v, want %v and no more", got, want)
				}
			},
			"commit": func(t *rapid.T) {
				var replay Replay
				must(s.Log(func(key, value []byte) error { return replay.Add(key, slices.Clone(value)) }))
				must(replay.Apply(replica, Checkpoint{}))
				must(s.Commit(Checkpoint{}))
				committed = maps.Clone(seen)
				cache.Trim()
				if cache.dirty != 0 || cache.total > cache.limit {
					t.Fatalf("the cache is %+v", cache)
				}
			},
			"abort": func(t *rapid.T) {
				s.Close()
				if cache.total != 0 || cache.dirty != 0 {
					t.Fatalf("the cache is %+v", cache)
				}
				s, seen = Open("s", kv, cache, must), maps.Clone(committed)
			},
			"": func(t *rapid.T) {
				cache.Trim()
				// Each entry has one more in the index.
				if kept := contents(t, kv); !maps.Equal(kept, contents(t, replica)) || len(kept) != 2*len(committed) {
					t.Fatalf("the shelf has %q, its changelog %q, and %v have committed", kept, contents(t, replica), committed)
				}
			},
		})
	})
}

func TestResumeKeepsAKVOnlyIfReplayMakesItRight(t *testing.T) {
	then, id := time.UnixMilli(1e12), [16]byte{1}
	for name, c := range map[string]struct {
		log  Changelog
		age  time.Duration
		kept bool
	}{
		"behind":                     {Changelog{id, 0, 20, time.Hour}, time.Minute, true},
		"old and complete":           {Changelog{id, 0, 10, time.Hour}, math.MaxInt64, true},
		"deletions may have gone":    {Changelog{id, 0, 20, time.Hour}, time.Hour, false},
		"the topic was made again":   {Changelog{[16]byte{2}, 0, 20, time.Hour}, 0, false},
		"ahead of a truncated log":   {Changelog{id, 0, 9, time.Hour}, 0, false},
		"before the log's beginning": {Changelog{id, 11, 20, time.Hour}, 0, false},
	} {
		kv := Memory().KV("")
		if err := kv.Apply([]Change{{"\x01k", []byte("v")}, Checkpoint{id, 10, then}.change()}); err != nil {
			t.Fatal(err)
		}
		want := c.log.Start
		if c.kept {
			want = 10
		}
		from, err := Resume(kv, c.log, then.Add(c.age))
		if value, _ := kv.Get("\x01k"); err != nil || from.Offset != want || (value != nil) != c.kept {
			t.Errorf("%s: resumes at %d with %q: %v", name, from.Offset, value, err)
		}
	}
}

func FuzzReplay(f *testing.F) {
	f.Add(TimedKey(nil, Left, []byte("k"), 1, 2), Cell([]byte{version}, 1, nil))
	f.Add([]byte("\x10\xff\xff\xff\xff\x0f"), []byte{version})
	f.Add([]byte(checkpointKey), Cell([]byte{version}, 1, nil))
	f.Add([]byte{}, []byte{})
	f.Fuzz(func(t *testing.T, key, value []byte) {
		var replay Replay
		if replay.Add(key, value) != nil {
			return
		}
		kv := Memory().KV("")
		if err := replay.Apply(kv, Checkpoint{}); err != nil {
			t.Fatal(err)
		}
		s := Open("s", kv, NewCache(0), func(err error) { t.Fatal(err) })
		expired := 0
		for kind := range timedKinds {
			s.Expire(firstTimed+kind, math.MaxInt64, 1, func(key string, cell []byte) {
				SplitCell(cell)
				UserKey(key)
				expired++
			})
		}
		if (expired == 1) != (timed(string(key)) && value != nil) {
			t.Fatalf("swept %d entries", expired)
		}
	})
}
