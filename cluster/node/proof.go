package node

// proofs holds the latest tests of the registry.
type proofs struct{}
