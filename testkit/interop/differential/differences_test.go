//go:build integration

package differential

import (
	"fmt"
	"regexp"

	"github.com/twmb/franz-go/pkg/kmsg"
)

// mismatch is a field whose values differ. A value is empty where the field is absent.
type mismatch struct {
	api           kmsg.Key
	label, path   string
	troupe, kafka string
}

// difference is a kind of mismatch that hurts no client.
type difference struct {
	// title is the first cell of its row in docs/compatibility.md.
	title string
	// patterns match all of "API, label, path: Troupe's value | Kafka's value".
	patterns []*regexp.Regexp
}

func differ(title string, patterns ...string) difference {
	d := difference{title: title}
	for _, pattern := range patterns {
		d.patterns = append(d.patterns, regexp.MustCompile("^(?:"+pattern+")$"))
	}
	return d
}

func explain(m mismatch) *difference {
	line := fmt.Sprintf("%s, %s, %s: %s | %s", m.api.Name(), m.label, m.path, m.troupe, m.kafka)
	for i := range differences {
		for _, pattern := range differences[i].patterns {
			if pattern.MatchString(line) {
				return &differences[i]
			}
		}
	}
	return nil
}

const (
	// absentSettings are the topic keys that have no effect here.
	absentSettings = `compression\.\w+\.level|errors\.deadletterqueue\..*|file\.delete\.delay\.ms|\w+\.replication\.throttled\.replicas|` +
		`local\.retention\.\w+|preallocate|remote\.[\w.]+`
	// ownSettings are the broker keys whose defaults differ, or which the two are started with.
	ownSettings = `broker\.session\.timeout\.ms|[\w.]+\.replication\.factor|transaction\.state\.log\.min\.isr|` +
		`group(\.consumer)?\.max\.size|max\.connections(\.per\.ip)?|sasl\.enabled\.mechanisms|sasl\.server\.max\.receive\.size|` +
		`security\.inter\.broker\.protocol|ssl\.(key|trust)store\.type|` +
		`controller\.listener\.names|listener\.security\.protocol\.map|listeners|log\.dirs?`
)

var differences = []difference{
	differ("APIs and features",
		`ApiVersions, [^,]*, (ApiKeys\[\d+\](\.(Min|Max)Version|\.ApiKey)?|\w+Features.*): .*`),
	differ("First use of a topic",
		`Metadata, first use, Topics\[[^]]*\]\.(ErrorCode: NONE \| UNKNOWN_TOPIC_OR_PARTITION|TopicID: ID .*|Partitions.* \| )`),
	differ("A topic that is only validated",
		`CreateTopics, only validated, .*\.TopicID: \[0[ 0]*\] \| ID .*`),
	differ("Topic settings without effect",
		`(CreateTopics|DescribeConfigs), .*\.Configs\[(`+absentSettings+`)\][^:]*:  \| .*`),
	differ("Broker settings",
		`DescribeConfigs, the broker, [^:]*(:  \| .*|: .* \| |\.ReadOnly: .*)`,
		`DescribeConfigs, the broker, .*\.Configs\[(`+ownSettings+`)\]\..*`),
	differ("Source of `min.insync.replicas`",
		`(CreateTopics|DescribeConfigs), .*\.Configs\[min\.insync\.replicas\]\.(Source|ConfigSynonyms).*`),
	differ("More synonyms",
		`DescribeConfigs, .*\.ConfigSynonyms\[log\.([\w.]+\.hours|flush\.scheduler\.interval\.ms)\].*: .* \| `),
	differ("Log start offset of a refused batch",
		`Produce, .*\.LogStartOffset: -1 \| 0`),
	differ("Append time of a repeated batch",
		`Produce, the (fifth )?last again, .*\.LogAppendTime: -1 \| \d+`),
	differ("A batch that cannot be decompressed",
		`Produce, (not gzip|an unknown codec), .*\.ErrorCode: (INVALID_RECORD|UNSUPPORTED_COMPRESSION_TYPE) \| UNKNOWN_SERVER_ERROR`),
	differ("Coordinator epoch of an operator's abort",
		`DescribeProducers, after an abort in a future epoch, .*\.CoordinatorEpoch: -1 \| 9`),
	differ("Both of a user's mechanisms at once",
		`AlterUserSCRAMCredentials, both mechanisms, .*: NONE \| DUPLICATE_RESOURCE`),
	differ("Quotas that are not of bytes",
		`AlterClientQuotas, a quota of time, .*: INVALID_REQUEST \| NONE`),
	differ("Reading from a follower",
		`Fetch, a follower, .*`),
}
