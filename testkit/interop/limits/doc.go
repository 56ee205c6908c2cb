// Package limits tests real broker processes under floods of bad requests, and on small
// file systems that fill up. It needs Linux, with user namespaces allowed.
//
// This package is the broker's own and may change in any release.
package limits
