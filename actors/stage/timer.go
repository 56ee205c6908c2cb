package stage

import "time"

type timer struct {
	life    *Context
	f       func()
	pending Timer
	// index is the timer's place in life.timers, or -1 once it has run or been stopped.
	index int
}

// After runs f in the actor after d. Only the actor may stop the timer, and if it
// does, f is sure not to run.
func (c *Context) After(d time.Duration, f func()) Timer {
	t := &timer{life: c, f: f, index: len(c.timers)}
	c.timers = append(c.timers, t)
	t.pending = c.Runtime().AfterFunc(d, func() { c.ref.Send(t) })
	return t
}

func (t *timer) Stop() bool {
	if t.index < 0 {
		return false
	}
	t.pending.Stop()
	timers, last := t.life.timers, len(t.life.timers)-1
	timers[t.index], timers[last].index = timers[last], t.index
	timers[last], t.life.timers, t.index = nil, timers[:last], -1
	return true
}

// runIn need not compare lives, since the end of a life stops all its timers.
func (t *timer) runIn(*Context) {
	if t.Stop() {
		t.f()
	}
}

// Alarm is one timer for many deadlines, of which it keeps only the earliest, so a later
// one costs nothing. When it rings, its function must find out what is due, which may
// be nothing, and set the alarm again for what remains.
type Alarm struct {
	life  *Context
	ring  func()
	at    time.Time
	timer Timer
}

// NewAlarm makes an alarm that is not set. ring runs in the actor.
func (c *Context) NewAlarm(ring func()) *Alarm { return &Alarm{life: c, ring: ring} }

// By makes the alarm ring no later than deadline.
func (a *Alarm) By(deadline time.Time) {
	if a.timer != nil && !deadline.Before(a.at) {
		return
	}
	a.Stop()
	a.at = deadline
	a.timer = a.life.After(deadline.Sub(a.life.Now()), func() {
		a.timer = nil
		a.ring()
	})
}

// Stop clears the alarm.
func (a *Alarm) Stop() {
	if a.timer != nil {
		a.timer.Stop()
		a.timer = nil
	}
}
