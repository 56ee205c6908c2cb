package state

// entryOverhead is about what an [Entry] and its places in a map and a list take.
const entryOverhead = 160

// Cache is the memory that the stores of one application share. It can exceed its limit only while a record
// is processed. Between records, its owner calls Trim, and commits if it is Full.
type Cache struct {
	limit int
	// total counts the bytes of all entries, and dirty of those that have not committed.
	total, dirty int
	stores       map[*Store]struct{}
}

// NewCache returns a cache of about limit bytes.
func NewCache(limit int) *Cache { return &Cache{limit: limit, stores: map[*Store]struct{}{}} }

// Full reports whether changes take their half of the cache, which only a commit frees.
func (c *Cache) Full() bool { return c.dirty > c.limit/2 }

// Overrun reports whether changes take all of the cache.
func (c *Cache) Overrun() bool { return c.dirty > c.limit }

// Trim evicts committed entries if the cache is over its limit, first those that have not been used since the
// last eviction. It invalidates every [Entry].
func (c *Cache) Trim() {
	if c.total > c.limit {
		c.evict()
	}
}

func (c *Cache) evict() {
	goal := c.limit / 4 * 3
	for range 2 {
		for s := range c.stores {
			for key, e := range s.entries {
				switch {
				case c.total <= goal:
					return
				case e.dirty:
				case e.used:
					e.used = false
				default:
					delete(s.entries, key)
					c.total -= e.size()
				}
			}
		}
	}
}
