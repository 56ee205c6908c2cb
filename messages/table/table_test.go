package table_test

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/vmihailenco/msgpack/v5"
	"pgregory.net/rapid"

	"github.com/troupe-mq/troupe/messages/table"
)

type row struct{ K, V int }

func (r row) Compare(s row) int { return cmp.Compare(r.K, s.K) }

// version is a table and what it should hold.
type version struct {
	table table.Table[row]
	model map[int]int
}

// Versions branch off from any earlier one, and run for long enough to restart their history.
func TestEveryVersionAgreesWithAMap(t *testing.T) {
	const keys = 60
	anyRow := rapid.Custom(func(t *rapid.T) row {
		return row{rapid.IntRange(0, keys-1).Draw(t, ""), rapid.IntRange(1, 2).Draw(t, "")}
	})
	rapid.Check(t, func(t *rapid.T) {
		versions := []version{{model: map[int]int{}}}
		pick := func() version { return versions[len(versions)-1-rapid.IntRange(0, len(versions)-1).Draw(t, "age")] }
		for range 40 {
			from, put, deleted := pick(), rapid.SliceOfN(anyRow, 0, 30).Draw(t, "put"), rapid.SliceOfN(anyRow, 0, 10).Draw(t, "deleted")
			next := version{from.table.With(put...).Without(deleted...), maps.Clone(from.model)}
			for _, r := range put {
				next.model[r.K] = r.V
			}
			for _, r := range deleted {
				delete(next.model, r.K)
			}
			versions = append(versions, next)

			older, newer := pick(), pick()
			var rows []row
			var got, want [][3]int
			for k := range keys {
				if v := newer.model[k]; v != 0 {
					rows = append(rows, row{k, v})
				}
				if floor, found := newer.table.Floor(row{K: k}); found != (rows != nil) || found && floor != rows[len(rows)-1] {
					t.Fatalf("the floor of %d is %v, after %v", k, floor, rows)
				}
				if older.model[k] != newer.model[k] {
					want = append(want, [3]int{k, older.model[k], newer.model[k]})
				}
			}
			for before, after := range newer.table.Changes(older.table) {
				got = append(got, [3]int{cmp.Or(before, after).K, cmp.Or(before, &row{}).V, cmp.Or(after, &row{}).V})
			}
			if !slices.Equal(got, want) || !slices.Equal(slices.Collect(newer.table.All()), rows) || newer.table.Len() != len(rows) {
				t.Fatalf("the changes are %v, want %v; the rows should be %v", got, want, rows)
			}
		}
	})
}

// countedRow counts the comparisons that are made with it.
type countedRow struct {
	row
	comparisons *int
}

func (r countedRow) Compare(s countedRow) int {
	*r.comparisons++
	return r.row.Compare(s.row)
}

func TestAChangeCostsAboutItsOwnSize(t *testing.T) {
	cost := func(size int) (comparisons int) {
		var current, seen table.Table[countedRow]
		for i := range 4 * size {
			current = current.With(countedRow{row{i % size, i}, &comparisons})
			if i%3 == 0 {
				for range current.Changes(seen) {
				}
				seen = current
			}
		}
		return comparisons / size
	}
	if small, large := cost(300), cost(3000); large > 2*small {
		t.Errorf("a row takes %d comparisons among 300, and %d among 3,000", small, large)
	}
}

func TestManyGoroutinesMayDeriveFromOneTable(t *testing.T) {
	shared := table.Of(row{1, 0}, row{2, 0})
	var group sync.WaitGroup
	for v := range 8 {
		group.Go(func() {
			if got := slices.Collect(shared.With(row{1, v}).All()); !slices.Equal(got, []row{{1, v}, {2, 0}}) {
				t.Errorf("goroutine %d has %v", v, got)
			}
		})
	}
	group.Wait()
}

func TestRowsAreDecodedFromAnyOrder(t *testing.T) {
	var decoded table.Table[row]
	data, err := msgpack.Marshal([]row{{2, 1}, {1, 1}})
	if err == nil {
		err = msgpack.Unmarshal(data, &decoded)
	}
	if got := slices.Collect(decoded.All()); err != nil || !slices.Equal(got, []row{{1, 1}, {2, 1}}) {
		t.Errorf("got %v, %v", got, err)
	}
}
