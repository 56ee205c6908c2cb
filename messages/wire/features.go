package wire

// Feature is a protocol that clients use only if the cluster says that it is on.
// Each is always on, at one level.
type Feature struct {
	Name  string
	Level int16
}

// Features lists what ApiVersions states as both supported and finalized.
func Features() []Feature {
	return []Feature{
		{Name: "group.version", Level: 1},       // the consumer protocol, KIP-848
		{Name: "transaction.version", Level: 2}, // an epoch for each transaction, KIP-890
	}
}
