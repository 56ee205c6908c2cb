package cli_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/troupe-mq/troupe/cluster/auth/secure/securetest"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/cli"
	"github.com/troupe-mq/troupe/cmd/troupe/internal/clitest"
	"github.com/troupe-mq/troupe/testkit"
)

func TestCredentials(t *testing.T) {
	ca := securetest.NewAuthority(t)
	cluster := testkit.NewCluster(t, testkit.TLS(), testkit.SASL("admin", "secret"),
		testkit.Setting("ssl.keystore.location", ca.Issue(t, "broker").File), testkit.Setting("ssl.truststore.location", ca.File),
		testkit.Setting("listener.name.sasl_ssl.ssl.client.auth", "required"), testkit.Setting("connection.failed.authentication.delay.ms", "0"))
	file := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(file, []byte("\uFEFFsecret\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	sh := clitest.New(t, cluster.Bootstrap(), drop)

	// Each refusal names the next thing to add.
	sh.Fails(1, "add --tls", "drop", "a")
	sh.Fails(1, "--tls-ca FILE", "drop", "a", "--tls")
	sh.Fails(1, "--tls-cert FILE", "drop", "a", "--tls-ca", ca.File)
	sh = sh.Env("TROUPE_TLS_CA="+ca.File, "TROUPE_TLS_CERT="+ca.Issue(t, "ops").File)
	sh.Fails(1, "add --sasl-user", "drop", "a")
	sh.Fails(cli.ExitUsage, "TROUPE_SASL_PASSWORD", "drop", "a", "--sasl-user", "admin")
	sh.OK("drop", "a", "--sasl-user", "admin", "--sasl-password-file", file, "--sasl-mechanism", "plain")

	sh.Env("TROUPE_SASL_USER=billing", "TROUPE_SASL_PASSWORD=secret").OK("drop", "a", "--sasl-user", "admin")
	sh.Env("TROUPE_SASL_USER=admin", "TROUPE_SASL_PASSWORD=wrong").Fails(1, "wrong user name or password", "drop", "a")
	sh.Env("TROUPE_SASL_PASSWORD=secret").Fails(cli.ExitUsage, "no user", "drop", "a")
	sh.Fails(cli.ExitUsage, "Kerberos", "drop", "a", "--sasl-user", "admin", "--sasl-mechanism", "gssapi")
	sh.Fails(1, "holds no PEM certificate", "drop", "a", "--tls-ca", file)
	sh.Fails(1, "add --tls", "drop", "a", "--tls=false")
	sh.Env("TROUPE_TLS=false").Fails(1, "add --sasl-user", "drop", "a", "--tls-ca", ca.File)
}
