package client_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/troupe-mq/troupe/client"
	"github.com/troupe-mq/troupe/testkit"
)

func signedInAs(user, password string) func(*client.Config) {
	return func(c *client.Config) { c.SASL = client.SASL{User: user, Password: password} }
}

type sharedLog struct {
	sync.Mutex
	text bytes.Buffer
}

func (l *sharedLog) Write(line []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(line)
}

func TestAccessOutlivesARestartAndShowsNoSecret(t *testing.T) {
	var log sharedLog
	brokers := testkit.NewCluster(t, testkit.SASL("admin", "first-secret"), testkit.Setting("connection.failed.authentication.delay.ms", "0"),
		testkit.Logger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))))
	ctx, admin := testContext(t), connect(t, brokers, signedInAs("admin", "first-secret")).Admin()
	acl := client.ACL{Principal: "User:billing", Operation: client.OpCreate, Resource: client.OnTopic, Name: "billing.", Prefixed: true, Host: "127.0.0.1"}
	quota := client.Quota{Entity: client.QuotaEntity{User: "billing", DefaultClientID: true}, Rates: map[string]float64{client.FetchRate: 1 << 20}}
	check(admin.SetPassword(ctx, "billing", "second-secret"))
	check(admin.CreateACLs(ctx, acl, acl))
	check(admin.AlterQuota(ctx, quota.Entity, quota.Rates))
	shown := fmt.Sprint(must(admin.Configs(ctx, client.BrokerResource(1))))
	check(admin.SetPassword(ctx, "admin", "third-secret"))

	brokers.Broker(1).Kill()
	brokers.Broker(1).Restart()
	expectError(t, errorOf(connect(t, brokers, signedInAs("admin", "first-secret")).Admin().Users(ctx)), client.ErrSignIn)
	admin = connect(t, brokers, signedInAs("admin", "third-secret")).Admin()
	expect(t, "ACLs", must(admin.ACLs(ctx)), []client.ACL{acl})
	expect(t, "quotas", must(admin.Quotas(ctx)), []client.Quota{quota})
	billing := connect(t, brokers, signedInAs("billing", "second-secret")).Admin()
	check(billing.CreateTopic(ctx, client.TopicSpec{Name: "billing.a"}))
	expectError(t, billing.CreateTopic(ctx, client.TopicSpec{Name: "orders"}), kerr.TopicAuthorizationFailed)
	expectError(t, billing.DeleteACLs(ctx, acl), kerr.ClusterAuthorizationFailed)
	check(admin.DeleteACLs(ctx, acl))
	expectError(t, billing.CreateTopic(ctx, client.TopicSpec{Name: "billing.b"}), kerr.TopicAuthorizationFailed)

	log.Lock()
	defer log.Unlock()
	shown += log.text.String()
	if strings.Contains(shown, "-secret") || !strings.Contains(shown, `msg="denied an operation"`) {
		t.Errorf("the settings and the log should show a denial and no password:\n%s", shown)
	}
}

func TestAnACLThatWouldDeleteOthersIsRefused(t *testing.T) {
	admin := connect(t, testkit.NewCluster(t)).Admin()
	err := admin.DeleteACLs(context.Background(), client.ACL{Principal: "User:billing", Resource: client.OnTopic, Name: "t", Operation: "ANY"})
	if err == nil || errors.Is(err, kerr.SecurityDisabled) {
		t.Errorf("it was sent, and gave %v", err)
	}
}

func TestEveryBrokerKnowsTheBootstrapUserOnceItIsReady(t *testing.T) {
	brokers := testkit.NewCluster(t, testkit.Brokers(3), testkit.SASL("admin", "secret"))
	for i, addr := range brokers.Addrs() {
		admin := connect(t, brokers, signedInAs("admin", "secret"), func(c *client.Config) { c.Brokers = []string{addr} }).Admin()
		check(admin.SetPassword(testContext(t), fmt.Sprint("user-", i), "secret"))
	}
}
