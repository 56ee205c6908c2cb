//go:build integration

package interop

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/messages/settings"
	"github.com/troupe-mq/troupe/testkit/internal/rig"
)

func TestACLAndConfigsToolsControlAccess(t *testing.T) {
	t.Parallel()
	var c *rig.Cluster
	if *againstKafka {
		c = rig.NewKafka(t, rig.KafkaConfig{})
	} else {
		c = rig.NewTroupe(t, rig.TroupeConfig{})
	}
	b := c.Secure(t, []string{"SASL_PLAINTEXT"}, "authorizer.class.name="+settings.StandardAuthorizer).Start().Brokers[0]
	acls := func(args string) string { return tool(t, b, "", "AclCommand", args) }
	configs := func(args string) string { return tool(t, b, "", "ConfigCommand", args) }
	config := filepath.Join(t.TempDir(), "billing.conf")
	rig.Check(t, os.WriteFile(config, []byte("security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\nsasl.username=billing\nsasl.password=secret\n"), 0o600))
	billing := func(args ...string) []string {
		return append([]string{rig.KcatPath(t), "-b", b.Secured["SASL_PLAINTEXT"], "-F", config}, args...)
	}
	refused := func(args ...string) {
		t.Helper()
		if _, stderr, err := rig.Exec("x\n", billing(args...)...); err == nil || !strings.Contains(stderr, "Topic authorization failed") {
			t.Errorf("kcat %v gave %v: %s", args, err, stderr)
		}
	}

	configs("--alter --user billing --add-config SCRAM-SHA-512=[iterations=8192,password=secret]")
	configs("--alter --user billing --add-config producer_byte_rate=1048576")
	wantMatch(t, configs("--describe --entity-type users"),
		`^Quota configs for user-principal 'billing' are producer_byte_rate=1048576\.0$`,
		`^SCRAM credential configs for user-principal 'billing' are SCRAM-SHA-512=iterations=8192$`)

	acls("--add --allow-principal User:billing --producer --consumer --topic billing. --group billing. --resource-pattern-type prefixed")
	wantMatch(t, acls("--list --topic billing.invoices --resource-pattern-type match"),
		`resourceType=TOPIC, name=billing\., patternType=PREFIXED`, `principal=User:billing, host=\*, operation=WRITE, permissionType=ALLOW`)
	rig.Output(t, "one\n", billing("-P", "-t", "billing.invoices", "-X", "enable.idempotence=true")...)
	wantMatch(t, rig.Output(t, "", billing("-X", "auto.offset.reset=earliest", "-c", "1", "-G", "billing.readers", "billing.invoices")...), `^one$`)
	refused("-P", "-t", "orders")

	acls("--remove --force --allow-principal User:billing --operation Write --topic billing. --resource-pattern-type prefixed")
	refused("-P", "-t", "billing.invoices")
}
