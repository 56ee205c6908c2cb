package testkit

// HTTP gives each broker an HTTP port on loopback, with the web console, its API and
// the metrics. [Broker.URL] says where.
func HTTP() Option { return func(o *options) { o.http = anyPort } }

// URL returns the address of a running broker's HTTP port, such as
// "http://127.0.0.1:40123". It changes at a restart. The cluster needs the [HTTP] option.
func (b *Broker) URL() string {
	b.cluster.t.Helper()
	info := b.running().Info()
	if info.HTTP == "" {
		b.cluster.t.Fatalf("testkit: broker %d has no HTTP port: give NewCluster the option testkit.HTTP()", b.id)
	}
	if info.HTTPS {
		return "https://" + info.HTTP
	}
	return "http://" + info.HTTP
}
