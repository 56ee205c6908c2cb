package access_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/access"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/testkit"
)

func shellOf(t *testing.T, cluster *testkit.Cluster) clitest.Shell {
	return clitest.New(t, cluster.Bootstrap(), access.UserCommand, access.ACLCommand, access.QuotaCommand)
}

func as(sh clitest.Shell, user, password string) clitest.Shell {
	return sh.Env("TROUPE_SASL_USER="+user, "TROUPE_SASL_PASSWORD="+password)
}

// expectRows compares a table's rows, without its heading or its alignment.
func expectRows(t *testing.T, table string, want ...string) {
	t.Helper()
	var rows []string
	for line := range strings.Lines(table) {
		rows = append(rows, strings.Join(strings.Fields(line), " "))
	}
	if got := strings.Join(rows[min(1, len(rows)):], "\n"); got != strings.Join(want, "\n") {
		t.Errorf("got rows\n%s\nwant\n%s", got, strings.Join(want, "\n"))
	}
}

func signIn(t *testing.T, cluster *testkit.Cluster, sasl client.SASL) error {
	c, err := client.New(client.Config{Brokers: cluster.Addrs(), SASL: sasl})
	if err != nil {
		t.Fatal(err)
	}
	_, err = c.Admin().Cluster(context.Background())
	return errors.Join(err, c.Close(context.Background()))
}

func TestUsers(t *testing.T) {
	cluster := testkit.NewCluster(t, testkit.SASL("admin", "first"), testkit.Setting("connection.failed.authentication.delay.ms", "0"))
	sh := as(shellOf(t, cluster), "admin", "first")
	sh.Input("pä ss\n").OK("user", "create", "billing")
	expectRows(t, sh.OK("user", "list"), "admin SCRAM-SHA-256,SCRAM-SHA-512", "billing SCRAM-SHA-256,SCRAM-SHA-512")
	as(shellOf(t, cluster), "billing", "pä ss").Fails(cli.ExitFailure, "CLUSTER_AUTHORIZATION_FAILED", "user", "list")

	sh.Input("x").Fails(cli.ExitFailure, "exists already", "user", "create", "billing")
	sh.Input("x").Fails(cli.ExitFailure, "there is no user", "user", "password", "biling")
	sh.Input("\n").Fails(cli.ExitFailure, "empty", "user", "create", "ops")
	sh.Input("a\nb").Fails(cli.ExitFailure, "one line", "user", "create", "ops")
	sh.Input("x").Fails(cli.ExitUsage, "without its type", "user", "create", "User:ops")

	file := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(file, []byte("second\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	sh.OK("user", "password", "billing", "--password-file", file)
	for _, m := range []client.Mechanism{client.ScramSHA256, client.ScramSHA512} {
		if err := signIn(t, cluster, client.SASL{User: "billing", Password: "second", Mechanism: m}); err != nil {
			t.Errorf("the new password by %s: %v", m, err)
		}
		if err := signIn(t, cluster, client.SASL{User: "billing", Password: "pä ss", Mechanism: m}); !errors.Is(err, client.ErrSignIn) {
			t.Errorf("the old password by %s: %v", m, err)
		}
	}

	sh.OK("acl", "allow", "billing", "--producer", "--topic", "invoices")
	sh.Terminal("n\n").Fails(cli.ExitFailure, "not confirmed", "user", "delete", "billing")
	if result := sh.Run("user", "delete", "billing"); result.Code != 0 || !strings.Contains(result.Stderr, "troupe acl remove billing") {
		t.Errorf("deleting a user who has ACLs: %+v", result)
	}
	sh.Fails(cli.ExitFailure, "no such user", "user", "delete", "billing")
	expectRows(t, sh.OK("user", "list"), "admin SCRAM-SHA-256,SCRAM-SHA-512")
}

func TestACLs(t *testing.T) {
	sh := as(shellOf(t, testkit.NewCluster(t, testkit.SASL("admin", "first"))), "admin", "first")
	sh.OK("acl", "allow", "billing", "--producer", "--topic", "invoices", "--transactional-id", "billing-*")
	sh.OK("acl", "allow", "User:billing", "--consumer", "--topic", "orders.*", "--group", "billing")
	sh.OK("acl", "allow", "ops", "--operation", "Describe,alter_configs", "--cluster", "--host", "10.0.0.0/8")
	sh.OK("acl", "deny", "*", "--operation", "delete", "--topic", "*")
	const (
		denial  = "User:* deny delete topic * *"
		orders  = "User:billing allow read,describe topic orders.* *"
		ops     = "User:ops allow describe,alter-configs cluster kafka-cluster 10.0.0.0/8"
		grouped = "User:billing allow read group billing *"
	)
	expectRows(t, sh.OK("acl", "list"), denial, "User:billing allow write,create,describe topic invoices *", orders, grouped,
		"User:billing allow write,describe transactional-id billing-* *", ops)
	expectRows(t, sh.OK("acl", "list", "billing", "--topic", "orders.eu"), denial, orders)

	sh.Fails(cli.ExitFailure, "no ACL matches", "acl", "remove", "billing", "--topic", "orders.eu")
	sh.Terminal("\n").Fails(cli.ExitFailure, "not confirmed", "acl", "remove", "billing")
	sh.OK("acl", "remove", "billing", "--producer", "--topic", "invoices", "--transactional-id", "billing-*")
	expectRows(t, sh.OK("acl", "list", "--allow"), orders, grouped, ops)
	var removed []map[string]any
	sh.JSON(&removed, "acl", "remove", "billing")
	if len(removed) != 3 || removed[0]["prefixed"] != true || removed[0]["name"] != "orders." {
		t.Errorf("removed %v", removed)
	}
	sh.Fails(cli.ExitFailure, "--deny", "acl", "remove", "*")
	expectRows(t, sh.OK("acl", "list"), denial, ops)
	sh.OK("acl", "remove", "*", "--deny")
	expectRows(t, sh.OK("acl", "list"), ops)

	for message, flags := range map[string]string{
		"name a resource":            "--producer",
		"nothing applies to --topic": "--topic t",
		"nothing applies to --group": "--producer --topic t --group g",
		"applies to none":            "--operation read,write --group g",
		"is not an operation":        "--operation wirte --topic t",
		"look up no names":           "--producer --topic t --host example",
		"no topic can match":         "--producer --topic a,b",
	} {
		sh.Fails(cli.ExitUsage, message, append([]string{"acl", "allow", "billing"}, strings.Fields(flags)...)...)
	}
}

func TestQuotasNeedNoSignInAndACLsDo(t *testing.T) {
	sh := shellOf(t, testkit.NewCluster(t))
	sh.Fails(cli.ExitFailure, "ACLs are not in force", "acl", "allow", "billing", "--producer", "--topic", "t")

	sh.OK("quota", "set", "--user", "billing", "--produce", "10MiB", "--fetch", "1KiB/s")
	sh.OK("quota", "set", "--user", "billing", "--fetch", "20MiB")
	sh.OK("quota", "set", "--default-user", "--client-id", "loader", "--produce", "512")
	var listed []struct{ Rates map[string]float64 }
	sh.JSON(&listed, "quota", "list")
	if len(listed) != 2 || listed[1].Rates[client.ProduceRate] != 10<<20 || listed[1].Rates[client.FetchRate] != 20<<20 {
		t.Errorf("listed %v", listed)
	}
	sh.OK("quota", "remove", "--user", "billing", "--produce")
	sh.Fails(cli.ExitFailure, "no such quota", "quota", "remove", "--user", "billing", "--produce")
	sh.OK("quota", "remove", "--user", "billing")
	expectRows(t, sh.OK("quota", "list"), "<default> loader 512 B/s -")

	sh.Fails(cli.ExitUsage, "whose quota", "quota", "set", "--produce", "1MB")
	sh.Fails(cli.ExitUsage, "give a rate", "quota", "set", "--user", "billing")
	sh.Fails(cli.ExitUsage, "above zero", "quota", "set", "--user", "billing", "--fetch", "0")
	sh.Fails(cli.ExitUsage, "no wildcard", "quota", "set", "--user", "*", "--fetch", "1MB")
}
