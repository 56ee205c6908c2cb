package streams

import "github.com/troupe-mq/troupe/client/streams/internal/engine"

// JoinTable joins each record with its key's row at the record's time, and drops it if
// there is none. A change in the table has no result of its own.
//
// A task processes its inputs in order of event time, and the table keeps only a key's latest row. So a
// record that arrives out of order is joined with the latest row, not the row as of its own time.
func JoinTable[K, V, W, R any](s Stream[K, V], table Table[K, W], name string, join func(key K, value V, row W) R) Stream[K, R] {
	return joinTable(s, table, name, innerJoining(join))
}

// LeftJoinTable is [JoinTable] that keeps a record without a row, for which it passes nil.
func LeftJoinTable[K, V, W, R any](s Stream[K, V], table Table[K, W], name string, join func(key K, value V, row *W) R) Stream[K, R] {
	return joinTable(s, table, name, leftJoining(join))
}

// joiner is the user's function, for a right side that may be missing. It reports whether there is a result.
type joiner[K, V, W, R any] func(key K, left V, right W, found bool) (R, bool)

func innerJoining[K, V, W, R any](join func(K, V, W) R) joiner[K, V, W, R] {
	return func(key K, left V, right W, found bool) (result R, ok bool) {
		if found {
			result = join(key, left, right)
		}
		return result, found
	}
}

func leftJoining[K, V, W, R any](join func(K, V, *W) R) joiner[K, V, W, R] {
	return func(key K, left V, right W, found bool) (R, bool) {
		if !found {
			return join(key, left, nil), true
		}
		return join(key, left, new(right)), true
	}
}

func joinTable[K, V, W, R any](s Stream[K, V], table Table[K, W], name string, join joiner[K, V, W, R]) Stream[K, R] {
	s = s.WithKey(table.key).partitionedByKey(name)
	joined := Stream[K, R]{key: s.key, value: serdeFor[R](s.value)}
	joined.node = s.node.Then(func(t *engine.Task) {
		out, rows := engine.Output[K, R](t, joined.node), table.rows(t)
		engine.Listen(t, s.node, func(key K, value V, timestamp int64) {
			row, _, found := rows(key)
			if result, ok := join(key, value, row, found); ok {
				out(key, result, timestamp)
			}
		})
	}, table.node)
	return joined
}

// JoinTables has a row for each key that both tables have. It changes when either does.
func JoinTables[K, V, W, R any](left Table[K, V], right Table[K, W], join func(key K, left V, right W) R) Table[K, R] {
	return joinTables(left, right, innerJoining(join))
}

// LeftJoinTables has a row for each key of the left table. It passes nil where the right one has none.
func LeftJoinTables[K, V, W, R any](left Table[K, V], right Table[K, W], join func(key K, left V, right *W) R) Table[K, R] {
	return joinTables(left, right, leftJoining(join))
}

func joinTables[K, V, W, R any](left Table[K, V], right Table[K, W], join joiner[K, V, W, R]) Table[K, R] {
	joined := Table[K, R]{key: left.key, value: serdeFor[R](left.value), store: left.store}
	joined.rows = func(from engine.Reader) lookup[K, R] {
		lefts, rights := left.rows(from), right.rows(from)
		return func(key K) (result R, timestamp int64, found bool) {
			v, leftTime, found := lefts(key)
			if !found {
				return result, 0, false
			}
			w, rightTime, found := rights(key)
			result, found = join(key, v, w, found)
			return result, max(leftTime, rightTime), found
		}
	}
	joined.node = left.node.Then(func(t *engine.Task) {
		if !t.HasListeners(joined.node) {
			return
		}
		out, rows := engine.Output[K, *R](t, joined.node), joined.rows(t)
		// Every deletion is forwarded. If both sides were deleted since the last commit, neither can tell
		// whether the joined table had a row.
		changed := func(key K, deleted bool, timestamp int64) {
			if result, latest, found := rows(key); found {
				out(key, &result, max(timestamp, latest))
			} else if deleted {
				out(key, nil, timestamp)
			}
		}
		engine.Listen(t, left.node, func(key K, value *V, timestamp int64) { changed(key, value == nil, timestamp) })
		engine.Listen(t, right.node, func(key K, value *W, timestamp int64) { changed(key, value == nil, timestamp) })
	}, right.node)
	return joined
}
