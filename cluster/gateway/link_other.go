//go:build !linux

package gateway

func newLink(s *socket) link { return portableLink{s} }
