//go:build !unix

package server

import "math"

func openFileLimit() int32 { return math.MaxInt32 }
