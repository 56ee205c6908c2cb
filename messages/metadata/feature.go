package metadata

// FeatureLevel says which formats a cluster's brokers may write. The controller
// raises it once every registered broker supports the next, and it never falls.
//
// The metadata is stored in the format that has the level's number, and a broker
// refuses a format that it does not know. So no broker ever rewrites metadata with
// fields that it would drop.
type FeatureLevel uint8

// The levels. To add a field to the metadata, add a level, and leave the field empty below it.
const (
	// FirstLevel is that of metadata, and of brokers, that state no level.
	FirstLevel FeatureLevel = 1
	// LossLevel adds [Partition.Lost] and [Broker.Stored].
	LossLevel FeatureLevel = 2

	// SupportedLevel is the highest level that this release reads and writes.
	SupportedLevel = LossLevel
)

// OrFirst gives the level that a stored or received one stands for.
func (l FeatureLevel) OrFirst() FeatureLevel { return max(l, FirstLevel) }
