package main

// mutants lists the bugs that the simulator must find.
var mutants = []mutant{
	{"truncate to the high watermark", "", []edit{{
		"actors/replica/follow.go",
		"	r.phase, r.follower = following, ",
		`	if r.log.EndOffset() > r.log.HighWatermark() {
		r.cut(r.log.Truncate(r.log.HighWatermark(), r.ctx.UnixMilli()))
		return
	}
	r.phase, r.follower = following, `,
	}}},
	{"acknowledge before replication", "", []edit{{
		"actors/replica/append.go",
		"case !a.WaitForCommit:",
		"case true:",
	}}},
	{"ignore a pending ISR addition", "", []edit{{
		"actors/replica/isr.go",
		" || t.pending.has(p.Node)",
		"",
	}}},
	{"let an uncleanly restarted replica lead", "", []edit{{
		"actors/controller/policy/brokers.go",
		"case !stoppedCleanly(earlier, app):",
		"case false:",
	}}},
	{"skip controller fencing", "", []edit{
		{"cluster/registry/local/client.go", "if s.locker != c {", "if false {"},
		{"cluster/registry/local/store.go", "if at != commit.After {", "if false && at != commit.After {"},
	}},
	{"forget producer state at failover", "", []edit{{
		"storage/epochs.go",
		"	l.epochs.assign(epoch, end, end)",
		"	l.epochs.assign(epoch, end, end)\n	if l.producers.FirstUnstable() == never {\n		l.producers.Expire(0, l.now+day)\n	}",
	}}},
	{"skip a marker", "", []edit{{
		"actors/txn/markers.go",
		"range t.state.partitions {",
		"range t.state.partitions[min(len(t.state.partitions)/3, 1):] {",
	}}},
	{"compact away a live key", "", []edit{{
		"storage/cleaner.go",
		"!t.keys.superseded(r.Key, r.Offset)",
		"!t.keys.superseded(r.Key, r.Offset-1)",
	}}},
	{"expire what a replica lacks", "", []edit{{
		"actors/replica/metadata.go",
		" || len(p.ISR) < len(p.Replicas)",
		"",
	}, {
		"actors/replica/read.go",
		"case r.missedPurge(p, m):",
		"case diverging != nil && r.missedPurge(p, m):",
	}}},
	{"take an old data folder for the last", "data folder", []edit{{
		"actors/controller/policy/loss.go",
		"!slices.Contains(app.Runs, earlier.Incarnation)",
		"false",
	}}},
	{"trust a log that is behind its record", "partition folder", []edit{{
		"actors/replica/trust.go",
		"if headLost || tailLost {",
		"if false {",
	}}},
	{"take the first segment for the log's start", "oldest segment", []edit{{
		"storage/recovery.go",
		"if start > r.start && (",
		"if false && (",
	}}},
	{"let a copy displace a running broker", "old copy", []edit{{
		"actors/metasync/membership.go",
		"			a.refuseClaim(other)",
		"			a.evict(other)",
	}}},
	{"elect a replica that has lost its data", "empty folders", []edit{{
		"actors/controller/policy/recovery.go",
		"case p.AwaitsOperator():",
		"case false:",
	}}},
	{"destroy what a recovery cuts", "leader dies ahead", []edit{{
		"storage/set_aside.go",
		"	if len(ranges) == 0 {",
		"	if true {",
	}}},
	{"obey a drill's controller", "drill", []edit{{
		"actors/metasync/authority.go",
		"return sender == a.handle.incarnation ||",
		"return true ||",
	}, {
		"actors/metasync/store.go",
		"case image.Position.Generation > generation:",
		"case false:",
	}}},
	{"serve stored batches unchecked", "reader meets", []edit{{
		"storage/read.go",
		"(cold || !q.Fresh)",
		"cold && false",
	}}},
	{"assume that the registry works", "registry outage", []edit{{
		"cluster/status/health.go",
		"CheckRegistry: true",
		"CheckRegistry: false",
	}}},
	{"raise the feature level too soon", "", []edit{{
		"actors/controller/session.go",
		"min(level, s.pong.Level)",
		"max(level, s.pong.Level)",
	}}},
	{"take a compacted gap for lost records", "leader dies ahead", []edit{{
		"actors/replica/read.go",
		"inRange && m.Follower != nil",
		"inRange && diverging == nil && m.Follower != nil",
	}}},
}
