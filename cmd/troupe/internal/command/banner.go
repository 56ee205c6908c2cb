package command

import (
	"fmt"
	"io"
	"strings"

	"github.com/troupe-mq/troupe/cluster"
	"github.com/troupe-mq/troupe/cluster/server"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
)

// banner is what a person reads once brokers are ready. It goes to standard output
// in one write, apart from the log, so that a script can wait for it and read the
// addresses from it.
type banner struct{ strings.Builder }

func (b *banner) row(label, value string) {
	if value != "" {
		fmt.Fprintf(b, "  %-6s %s\n", label, value)
	}
}

func (b *banner) print(w io.Writer, bootstrap string) {
	where := ""
	if bootstrap != cli.DefaultBroker {
		where = " -b " + bootstrap
	}
	fmt.Fprintf(b, `
Point any Kafka client at %[1]s, or try:

  echo hello | troupe produce greetings%[2]s
  troupe consume greetings --from-beginning%[2]s

Press Ctrl-C to stop.
`, bootstrap, where)
	fmt.Fprint(w, b.String())
}

func httpURL(address string) string {
	if address == "" {
		return ""
	}
	return "http://" + address
}

func printServeBanner(w io.Writer, broker *cluster.Broker) {
	var b banner
	fmt.Fprintf(&b, "Troupe is ready as node %d.\n\n", broker.NodeID())
	for _, l := range broker.Listeners() {
		if l.Addr == l.Advertised {
			b.row("Kafka", l.Addr)
		} else {
			b.row("Kafka", fmt.Sprintf("%s (listening on %s)", l.Advertised, l.Addr))
		}
	}
	b.row("Peers", broker.PeerAddr())
	b.row("HTTP", httpURL(broker.HTTPAddr()))
	b.row("Data", broker.DataDir())
	b.print(w, broker.Addr())
}

func printDevBanner(w io.Writer, brokers []*server.Server, data string) {
	var b banner
	fmt.Fprintf(&b, "Troupe is ready as a trial cluster of %d.\n\n", len(brokers))
	var kafka, http []string
	for _, broker := range brokers {
		info := broker.Info()
		kafka = append(kafka, info.Listeners[0].Advertised)
		if info.HTTP != "" {
			http = append(http, httpURL(info.HTTP))
		}
	}
	b.row("Kafka", strings.Join(kafka, ","))
	b.row("HTTP", strings.Join(http, " "))
	b.row("Data", data)
	b.print(w, kafka[0])
}
