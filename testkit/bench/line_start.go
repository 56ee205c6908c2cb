package main

import (
	"time"
)

// measureStart launches a broker on a new data folder. The formatting that Kafka
// needs beforehand is not timed.
func measureStart(b *bench) {
	alternate(b.Rounds, b.defaultSystems(), func(s *system) {
		g := s.target(b.t, 1)
		broker := g.Brokers[0]
		start := time.Now()
		broker.Launch()
		broker.Await("an answer to Metadata", func() error { return broker.Sees(1) })
		ready := time.Since(start)

		topic := g.newTopic(1)
		c := g.dial()
		broker.Await("the first write", func() error {
			_, err := c.produce(topic, 0, oneRecord(nil, []byte("first")))
			return err
		})
		written := time.Since(start)

		time.Sleep(b.Round)
		b.report.add(s, "launch to ready", "ms", milliseconds(ready), atMost(200, absolute))
		b.report.add(s, "launch to first acknowledged write", "ms", milliseconds(written), atMost(0.05, kafka))
		b.report.add(s, "resident memory, idle", "MB", float64(g.usage().resident)/1e6, atMost(40, absolute))
		broker.Kill()
	})
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
