package member

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestCooperativeRebalanceRevokesOnlyWhatMovesAndThenRejoins(t *testing.T) {
	play(t, Config{Assignor: cooperative}, func(s *script) {
		s.join()
		s.expect("Heartbeat m/1").refuse(kerr.RebalanceInProgress)
		s.expect("Join m/1 owning [0 1]").admit(2)
		s.expect("Sync m/2").assign(0, 2)
		revoke := s.expectChange("revoke [1]")
		s.expect("Heartbeat m/2").accept() // The member stays in the group while the consumer is busy.
		revoke.Done()
		s.expectChange("assign [2]").Done()
		s.expect("Join m/2 owning [0 2]")
	})
}

func TestEagerRebalanceRevokesEverythingBeforeItJoins(t *testing.T) {
	play(t, Config{Assignor: eager}, func(s *script) {
		s.join()
		s.expect("Heartbeat m/1").refuse(kerr.RebalanceInProgress)
		revoke := s.expectChange("revoke [0 1]")
		s.expect("Heartbeat m/1").refuse(kerr.RebalanceInProgress)
		revoke.Done()
		s.expect("Join m/1 owning []").admit(2)
		s.expect("Sync m/2").refuse(kerr.RebalanceInProgress)
		s.expect("Join m/2 owning []").admit(3)
		s.expect("Sync m/3").assign(1)
		s.expectChange("assign [1]")
	})
}

func TestLeaderAssignsTheGroupAndRejoinsWhenATopicGrows(t *testing.T) {
	play(t, Config{Assignor: eager}, func(s *script) {
		join := s.expect("Join /-1 owning []")
		subscription := join.Request.(*kmsg.JoinGroupRequest).Protocols[0].Metadata
		join.send(&kmsg.JoinGroupResponse{MemberID: "m", Generation: 1, LeaderID: "m", Members: []kmsg.JoinGroupResponseMember{
			{MemberID: "m", ProtocolMetadata: subscription}, {MemberID: "garbled", ProtocolMetadata: []byte{1}}, {MemberID: "z", ProtocolMetadata: subscription},
		}})
		s.expect("Sync m/1 m=[0 1] garbled=[] z=[2 3]").assign()
		s.expect("Heartbeat m/1").accept()

		grow := &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{{Topic: "t", Count: 6}}}
		_, err := s.config.Cluster.Shared().Any(s.t.Context(), grow)
		s.expectError(err, nil)
		s.config.Cluster.Refresh()
		s.expect("Heartbeat m/1").accept()
		s.expect("Join m/1 owning []")
	})
}

func TestIncrementalMemberReportsARevocationOnlyOnceItIsApplied(t *testing.T) {
	play(t, Config{}, func(s *script) {
		s.join()
		s.expect("epoch 1 owning [0 1]").target(1, 0, 2)
		revoke := s.expectChange("revoke [1]")
		s.expect("epoch 1 owning [0 1]").target(1, 0, 2)
		revoke.Done()
		s.expect("epoch 1 owning [0]").target(2, 0, 2)
		s.expectChange("assign [2]").Done()
		s.expect("epoch 2 owning [0 2]")
	})
}

func TestIncrementalMemberOwnsAPartitionFromItsOffer(t *testing.T) {
	play(t, Config{}, func(s *script) {
		s.expect("epoch 0 owning []").target(1, 0)
		assign := s.expectChange("assign [0]")
		s.expect("epoch 1 owning [0]").target(1)
		assign.Done()
		s.expect("epoch 1 owning [0]").target(1)
		s.expectChange("revoke [0]").Done()
		s.expect("epoch 1 owning []")
	})
}

// protocolCase has the requests of a member that script.join has taken into the group.
type protocolCase struct {
	config                 Config
	heartbeat, leave, join string
	evictions              []*kerr.Error
}

func eachProtocol(t *testing.T, test func(*testing.T, protocolCase)) {
	t.Run("classic", func(t *testing.T) {
		test(t, protocolCase{Config{Assignor: cooperative}, "Heartbeat m/1", "Leave m", "Join /-1 owning []", []*kerr.Error{kerr.UnknownMemberID, kerr.IllegalGeneration}})
	})
	t.Run("KIP-848", func(t *testing.T) {
		test(t, protocolCase{Config{}, "epoch 1 owning [0 1]", "epoch -1 owning []", "epoch 0 owning []", []*kerr.Error{kerr.UnknownMemberID, kerr.FencedMemberEpoch}})
	})
}

func TestEvictedMemberRejoinsOnlyAfterItsConsumerHasLostThePartitions(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocolCase) {
		for _, eviction := range p.evictions {
			play(t, p.config, func(s *script) {
				s.join()
				evicted := s.Session()
				s.expect(p.heartbeat).refuse(eviction)
				s.expect(p.leave).accept()
				loss := s.expectChange("lost")
				s.expectError(<-s.commit(), ErrEvicted)
				s.expectSilence(time.Minute)
				loss.Done()
				s.join()
				// The new membership must not be used to commit offsets from the old one.
				s.expectError(s.commitIn(evicted), ErrEvicted)
			})
		}
	})
}

func TestEvictionWithdrawsAChangeThatWasNotTaken(t *testing.T) {
	play(t, Config{}, func(s *script) {
		s.expect("epoch 0 owning []").target(1, 0)
		s.expect("epoch 1 owning [0]").refuse(kerr.FencedMemberEpoch)
		s.expectChange("lost")
	})
}

func TestReplacedStaticMemberStopsForGood(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocolCase) {
		p.config.InstanceID = "i"
		play(t, p.config, func(s *script) {
			s.join()
			s.expect(p.heartbeat).refuse(kerr.FencedInstanceID)
			s.expectChange("lost").Done()
			s.expectReport(kerr.FencedInstanceID)
			s.expectReport(kerr.FencedInstanceID)
			s.Close(s.t.Context())
			s.expectSilence(time.Minute) // Leaving would remove its successor.
		})
	})
}

func TestConsumerThatStopsPollingLeavesTheGroup(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocolCase) {
		play(t, p.config, func(s *script) {
			s.join()
			heartbeats := func(n int) {
				for range n {
					if r := s.expect(p.heartbeat); p.config.Assignor == nil {
						r.target(1, 0, 1)
					} else {
						r.accept()
					}
				}
			}
			heartbeats(8) // One poll may last longer than PollTimeout.
			s.Poll()
			heartbeats(4) // The first notices that the poll has ended, and the last is 9 s later.
			s.expect(p.leave).accept()
			s.expectChange("lost")
		})
	})
}

func TestMemberKeepsItsPartitionsWhileItsCoordinatorIsAway(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocolCase) {
		play(t, p.config, func(s *script) {
			s.join()
			s.expect(p.heartbeat).refuse(kerr.NotCoordinator)
			s.expect(p.heartbeat).refuse(kerr.CoordinatorLoadInProgress)
			// A heartbeat that gets no answer is repeated after a third of the session, long before RequestTimeout.
			s.expect(p.heartbeat)
			s.expect(p.heartbeat)
			s.expectReport(nil)
		})
	})
}

func TestRefusalToJoinIsReportedOnceAndRetried(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocolCase) {
		play(t, p.config, func(s *script) {
			s.expect(p.join).refuse(kerr.GroupAuthorizationFailed)
			s.expectReport(kerr.GroupAuthorizationFailed)
			s.expectReport(nil)
			s.expectSilence(reportPause - time.Millisecond)
			s.join()
		})
	})
}

func TestCloseLeavesTheGroupUnlessTheMemberIsStatic(t *testing.T) {
	for want, config := range map[string]Config{
		"Leave m":            {Assignor: eager},
		"":                   {Assignor: eager, InstanceID: "i"},
		"epoch -1 owning []": {},
		"epoch -2 owning []": {InstanceID: "i"},
	} {
		play(t, config, func(s *script) {
			s.join()
			closed := make(chan struct{})
			go func() {
				s.Close(s.t.Context())
				close(closed)
			}()
			if want != "" {
				s.expect(want).accept()
			}
			<-closed
			s.expectSilence(time.Minute)
		})
	}
}

func TestCommitIsRetriedInTheNextGeneration(t *testing.T) {
	play(t, Config{Assignor: cooperative}, func(s *script) {
		s.join()
		s.expect("Heartbeat m/1").refuse(kerr.RebalanceInProgress)
		join := s.expect("Join m/1 owning [0 1]")
		commit := s.commit() // It must not queue behind the join.
		s.expect("Commit m/1").refuse(kerr.IllegalGeneration)
		join.admit(2)
		s.expect("Sync m/2").assign(0, 1)
		s.expect("Commit m/2").accept()
		s.expectError(<-commit, nil)
	})
}

func TestCommitIsRetriedWithTheNextMemberEpoch(t *testing.T) {
	play(t, Config{}, func(s *script) {
		s.join()
		heartbeat := s.expect("epoch 1 owning [0 1]")
		commit := s.commit()
		s.expect("Commit m/1").refuse(kerr.StaleMemberEpoch)
		heartbeat.target(2, 0, 1)
		s.expect("Commit m/2").accept()
		s.expectError(<-commit, nil)
	})
}

func TestCommitThatFindsTheMemberEvictedEndsTheSession(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocolCase) {
		play(t, p.config, func(s *script) {
			s.join()
			commit := s.commit()
			s.expect("Commit m/1").refuse(kerr.UnknownMemberID)
			s.expectError(<-commit, ErrEvicted)
			s.expectChange("lost")
		})
	})
}
