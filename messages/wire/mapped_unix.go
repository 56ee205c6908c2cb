//go:build unix

package wire

import "syscall"

// mapMemory gives nil if the system refuses.
func mapMemory(n int) []byte {
	memory, _ := syscall.Mmap(-1, 0, n, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	return memory
}

func unmapMemory(memory []byte) {
	if err := syscall.Munmap(memory); err != nil {
		panic("wire: a buffer's memory is not the one that was mapped: " + err.Error())
	}
}
