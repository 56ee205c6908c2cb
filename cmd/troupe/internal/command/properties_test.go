package command

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/status"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/topic"
)

// kafkaProperties has the keys of a one-node Kafka, with ports that are free.
const kafkaProperties = `# One node, as broker and controller
process.roles=broker,controller
node.id=7
controller.quorum.voters=7@localhost:9093
listeners=PLAINTEXT://127.0.0.1:0,CONTROLLER://127.0.0.1:9093
inter.broker.listener.name=PLAINTEXT
controller.listener.names=CONTROLLER
listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
num.network.threads=3
num.io.threads=8
socket.send.buffer.bytes=102400
socket.receive.buffer.bytes=102400
socket.request.max.bytes=104857600

# Logs
log.dirs=FOLDER
num.partitions=2
num.recovery.threads.per.data.dir=1
offsets.topic.replication.factor=1
share.coordinator.state.topic.replication.factor=1
share.coordinator.state.topic.min.isr=1
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.retention.hours=72
log.segment.bytes=1073741824
log.retention.check.interval.ms=300000
`

func TestKafkasPropertiesStartABroker(t *testing.T) {
	dir := filepath.ToSlash(t.TempDir())
	r := launch(t, "serve", "--http", "off", "--config", fileWith(t, strings.Replace(kafkaProperties, "FOLDER", dir, 1)))
	defer r.stop(t)
	sh := clitest.New(t, r.row("Kafka"), topic.Command, status.Command)
	sh.Shows("7 "+r.row("Kafka")+" - up", "status")
	sh.Prints("Created topic t with 2 partitions and 1 replica of each.\n", "topic", "create", "t")
	sh.Shows("retention.ms startup 259200000 (3d)", "topic", "describe", "t", "--all")
	_, err := os.Stat(filepath.Join(dir, "t-1"))
	check(t, err)
}
