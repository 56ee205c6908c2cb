package wire

// Leader points a client whose request came to the wrong broker at the right one.
type Leader struct {
	// Known is false when there is nothing to say.
	Known bool
	ID    int32
	Epoch int32
}

// Node is the address of a broker that a [Leader] names.
type Node struct {
	ID   int32
	Host string
	Port int32
	Rack string
}

func (w *writer) leaderTag(tag int, leader Leader) {
	w.tag(tag, 9)
	w.int32(leader.ID)
	w.int32(leader.Epoch)
	w.tags(0)
}

// nodeTags ends a Produce or Fetch response.
func (w *writer) nodeTags(nodes []Node) {
	w.tags(count(len(nodes) > 0))
	if len(nodes) == 0 {
		return
	}
	field := writer{flexible: true}
	field.length(len(nodes))
	for _, node := range nodes {
		field.int32(node.ID)
		field.string(node.Host)
		field.int32(node.Port)
		field.stringOrNull(node.Rack)
		field.tags(0)
	}
	w.tag(0, len(field.b))
	w.b = append(w.b, field.b...)
}
