// Package upgrade holds this checkout to the last release, which it builds from the
// repository's history. What the release stored must open whole, its brokers must work
// beside today's, and programs that use its Go API must still compile.
//
// The tests are behind the build tag "integration", and "make integration" runs them.
// "make upgrade" adds those behind the tag "long".
//
// This package is the broker's own and may change in any release.
package upgrade
