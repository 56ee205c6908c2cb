//go:build !unix

package process

import "math"

func openFileLimit() int32 { return math.MaxInt32 }
