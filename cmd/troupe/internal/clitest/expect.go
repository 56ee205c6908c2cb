package clitest

import (
	"context"
	"strings"
	"time"

	"github.com/troupe-mq/troupe/client"
)

// Check ends the test at an error.
func (s Shell) Check(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Client gives a client of the shell's cluster, which is closed when the test ends.
func (s Shell) Client() *client.Client {
	s.t.Helper()
	c, err := client.New(client.Config{Brokers: strings.Split(s.process.Getenv("TROUPE_BOOTSTRAP_SERVER"), ",")})
	s.Check(err)
	s.t.Cleanup(func() { s.Check(c.Close(context.Background())) })
	return c
}

// Prints runs a command that must succeed, and print exactly want.
func (s Shell) Prints(want string, args ...string) {
	s.t.Helper()
	if got := s.OK(args...); got != want {
		s.t.Errorf("%q printed\n%s\nwant\n%s", args, got, want)
	}
}

// Shows runs a command until it prints want, however the words are spaced, since a change
// takes a moment to reach every broker.
func (s Shell) Shows(want string, args ...string) {
	s.t.Helper()
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	again := time.NewTicker(10 * time.Millisecond)
	defer again.Stop()
	for deadline := time.Now().Add(waitLimit / 2); ; <-again.C {
		r := s.Run(args...)
		if r.Code == 0 && strings.Contains(squeeze(r.Stdout), squeeze(want)) {
			return
		}
		if time.Now().After(deadline) {
			s.t.Fatalf("%q exited with %d and printed\n%s%s\nwant\n%s", args, r.Code, r.Stdout, r.Stderr, want)
		}
	}
}
