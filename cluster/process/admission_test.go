package process

import (
	"testing"

	"github.com/troupe-mq/troupe/messages/settings"
)

func TestConnectionsLeaveFilesForTheLogsUnlessTheOperatorSaysOtherwise(t *testing.T) {
	for _, c := range []struct {
		static               map[string]string
		files, most, perHost int32
	}{
		{nil, 1 << 20, 50_000, 20_000},
		{nil, 4096, 2048, 1024},
		{map[string]string{"max.connections": "4000", "max.connections.per.ip": "3000"}, 4096, 4000, 3000},
	} {
		if a := newAdmission(settings.Must(c.static), c.files, nil); a.limit != c.most || a.limitPerHost != c.perHost {
			t.Errorf("%+v gives %d, and %d for each address", c, a.limit, a.limitPerHost)
		}
	}
}
