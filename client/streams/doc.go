// Package streams processes the records of topics as they arrive, with state that
// survives a crash. It is a library: to scale an application, start more copies of it.
//
// A [Topology] describes the work, as streams and tables that are made from each other:
//
//	var t streams.Topology
//	lines := streams.From(&t, streams.Source[client.None, string]{Topic: "lines"})
//	words := streams.FlatMap(lines, func(_ client.None, line string, emit func(string, client.None)) error {
//		for word := range strings.FieldsSeq(line) {
//			emit(word, client.None{})
//		}
//		return nil
//	})
//	streams.Count(words, "words").To("word-counts")
//
// An [App] runs it:
//
//	app, err := streams.New(c, &t, streams.Config{Name: "wordcount", ExactlyOnce: true})
//	...
//	err = app.Run(ctx)
//
// An operator that keeps the types of its stream is a method, and one that may change them is a function. An
// operator that keeps state or repartitions takes a name, from which its internal topics are named. State is
// found by that name alone, so the rest of a topology can be edited. [New] reports all the mistakes in a
// topology together.
//
// An App calls the functions of its topology on one goroutine. They may see a record
// again after a failure, and should have no other effect than their result.
//
// Package streamstest runs a topology without a broker, and package disk keeps state
// that is larger than memory. This package's API is stable.
package streams
