// Package engine runs the topologies of package streams.
//
// A [Graph] is divided into subtopologies, which only topics connect. A [Task] is one partition of one
// subtopology: its operators, wired as plain function calls, and its stores. A task does no network I/O, so
// the test driver can run it too. [App.Run] assigns the tasks among an application's copies, and restores,
// feeds and commits them on one goroutine.
package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/troupe-mq/troupe/messages"
)

// Graph is a topology being described. Its zero value is empty.
type Graph struct {
	// nodes is in order of creation, so each comes after its inputs.
	nodes    []*Node
	problems []error
}

// Node is an operator.
type Node struct {
	graph  *Graph
	id     int
	inputs []*Node
	// build creates the operator for one task. The operators downstream of it have been created already.
	build func(*Task)
	// reads and writes are set for a source and a sink, and store for an operator with state.
	reads, writes Topic
	store         string
	table         bool
	open          func(*Task) SourceOperator
}

// Topic is a topic of the user's or, if it is Internal, the name of a repartitioning.
type Topic struct {
	Name     string
	Internal bool
}

// In returns the name that brokers know.
func (t Topic) In(application string) string {
	if t.Internal {
		return application + "-" + t.Name + "-repartition"
	}
	return t.Name
}

func changelogOf(application, store string) string { return application + "-" + store + "-changelog" }

// Fail notes a mistake in the description, to be reported by [Compile].
func (g *Graph) Fail(format string, args ...any) {
	g.problems = append(g.problems, fmt.Errorf(format, args...))
}

// Graph returns the graph that n is part of.
func (n *Node) Graph() *Graph { return n.graph }

func (g *Graph) add(n *Node) *Node {
	n.graph, n.id = g, len(g.nodes)
	g.nodes = append(g.nodes, n)
	return n
}

// Source adds a node that reads a topic. Among records of one timestamp, a table's go first.
func (g *Graph) Source(topic Topic, table bool, open func(*Task) SourceOperator) *Node {
	g.checkName("topic", topic.Name)
	if slices.ContainsFunc(g.nodes, func(n *Node) bool { return n.open != nil && n.reads == topic }) {
		if topic.Internal {
			g.Fail("the name %q is given to two repartitionings", topic.Name)
		} else {
			g.Fail("topic %q is read twice: read it once, and use that stream twice", topic.Name)
		}
	}
	return g.add(&Node{reads: topic, table: table, open: open})
}

// Then adds a node that listens to n, and to others.
func (n *Node) Then(build func(*Task), others ...*Node) *Node {
	for _, other := range others {
		if other.graph != n.graph {
			n.graph.Fail("a merge or a join has inputs from two topologies")
			others = nil
		}
	}
	return n.graph.add(&Node{inputs: append([]*Node{n}, others...), build: build})
}

// Writes says that n sends to a topic.
func (n *Node) Writes(topic Topic) {
	n.writes = topic
	if !topic.Internal {
		n.graph.checkName("topic", topic.Name)
	}
}

// SetStore gives n a store.
func (n *Node) SetStore(store string) {
	n.graph.checkName("store", store)
	if slices.ContainsFunc(n.graph.nodes, func(other *Node) bool { return other.store == store && store != "" }) {
		n.graph.Fail("the name %q is given to two stores", store)
	}
	n.store = store
}

func nameError(what, name string) error {
	if !messages.LegalTopicName(name) {
		return fmt.Errorf("the %s name %.60q is not 1 to %d letters, digits, '.', '_' and '-'", what, name, messages.MaxTopicName)
	}
	return nil
}

func (g *Graph) checkName(what, name string) {
	g.problems = append(g.problems, nameError(what, name))
}

// Subtopology is a part of a graph whose operators pass records to each other directly.
type Subtopology struct {
	nodes, sources, stores []*Node
	// keyed means that its inputs must be co-partitioned.
	keyed bool
}

// Plan is a graph that has been checked and divided into subtopologies. It does not change.
type Plan struct {
	Application   string
	Subtopologies []*Subtopology
	// Outputs is the user's topics that are written.
	Outputs []string
	size    int
}

// Compile checks a graph, and plans it for an application.
func Compile(g *Graph, application string) (*Plan, error) {
	problems := slices.Clone(g.problems)
	if len(g.nodes) == 0 {
		problems = append(problems, errors.New("it reads no topic"))
	}
	if err := errors.Join(append(problems, nameError("application", application))...); err != nil {
		return nil, err
	}
	// Each node is labelled with the first source that it is connected to.
	label := make([]int, len(g.nodes))
	for _, n := range g.nodes {
		label[n.id] = n.id
		for _, input := range n.inputs {
			keep, drop := min(label[n.id], label[input.id]), max(label[n.id], label[input.id])
			for i := range n.id + 1 {
				if label[i] == drop {
					label[i] = keep
				}
			}
		}
	}
	p := &Plan{Application: application, size: len(g.nodes)}
	subtopologies := map[int]*Subtopology{}
	for _, n := range g.nodes {
		s := subtopologies[label[n.id]]
		if s == nil {
			s = new(Subtopology)
			subtopologies[label[n.id]], p.Subtopologies = s, append(p.Subtopologies, s)
		}
		s.nodes = append(s.nodes, n)
		if n.open != nil {
			s.sources = append(s.sources, n)
			problems = append(problems, nameError("topic", n.reads.In(application)))
		}
		if n.store != "" {
			s.stores, s.keyed = append(s.stores, n), true
			problems = append(problems, nameError("topic", changelogOf(application, n.store)))
		}
		if n.writes.Name != "" && !n.writes.Internal && !slices.Contains(p.Outputs, n.writes.Name) {
			p.Outputs = append(p.Outputs, n.writes.Name)
		}
	}
	return p, errors.Join(problems...)
}

// topics returns the names of a subtopology's inputs.
func (p *Plan) topics(s *Subtopology) (names []string) {
	for _, source := range s.sources {
		names = append(names, source.reads.In(p.Application))
	}
	return names
}
