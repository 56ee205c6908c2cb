// Package wakeup lets one goroutine tell another that there is work, without waiting for it.
package wakeup

// Signal is received from by the goroutine that it wakes. Signals that it has not yet seen merge into one.
type Signal chan struct{}

// New returns a signal that is not raised.
func New() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
