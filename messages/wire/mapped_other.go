//go:build !unix

package wire

func mapMemory(int) []byte { return nil }
func unmapMemory([]byte)   {}
