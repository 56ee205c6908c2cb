import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.IntegerDeserializer;
import org.apache.kafka.common.serialization.IntegerSerializer;

/**
 * Steady BOOTSTRAP TOPIC STOP_FILE runs a producer and a group of two on default
 * settings until the file exists, and counts every error that reaches its code.
 * The topic must have six partitions.
 */
public class Steady {
    static final Set<Integer> read = ConcurrentHashMap.newKeySet();
    static final AtomicInteger acknowledged = new AtomicInteger(), repeats = new AtomicInteger(),
        errors = new AtomicInteger(), rebalances = new AtomicInteger();
    static volatile boolean done;

    public static void main(String[] args) throws Exception {
        List<Member> members = List.of(new Member(args[0], args[1]), new Member(args[0], args[1]));
        members.forEach(Thread::start);
        while (!members.stream().allMatch(member -> member.partitions == 3)) {
            Thread.sleep(10);
        }
        rebalances.set(0);

        int sent = 0;
        Map<String, Object> config = Map.of("bootstrap.servers", args[0]);
        try (var producer = new KafkaProducer<>(config, new IntegerSerializer(), new IntegerSerializer())) {
            for (; !Files.exists(Path.of(args[2])); sent++) {
                producer.send(new ProducerRecord<>(args[1], sent, sent), (metadata, failure) -> {
                    if (failure == null) {
                        acknowledged.incrementAndGet();
                    } else {
                        report(failure);
                    }
                });
                Thread.sleep(5);
            }
        }
        while (read.size() < acknowledged.get() && errors.get() == 0) {
            Thread.sleep(10);
        }
        int disturbed = rebalances.get();
        done = true;
        for (Member member : members) {
            member.join();
        }
        System.out.printf("sent %d, acknowledged %d, read %d, repeats %d, errors %d, rebalances %d%n",
            sent, acknowledged.get(), read.size(), repeats.get(), errors.get(), disturbed);
    }

    static void report(Exception e) {
        errors.incrementAndGet();
        e.printStackTrace();
    }

    static class Member extends Thread implements ConsumerRebalanceListener {
        final KafkaConsumer<Integer, Integer> consumer;
        volatile int partitions;

        Member(String bootstrap, String topic) {
            Map<String, Object> config = Map.of("bootstrap.servers", bootstrap, "group.id", "steady", "auto.offset.reset", "earliest");
            consumer = new KafkaConsumer<>(config, new IntegerDeserializer(), new IntegerDeserializer());
            consumer.subscribe(List.of(topic), this);
            setDaemon(true);
        }

        @Override
        public void run() {
            try (consumer) {
                while (!done) {
                    for (var record : consumer.poll(Duration.ofMillis(100))) {
                        if (!read.add(record.value())) {
                            repeats.incrementAndGet();
                        } else if (record.value() % 100 == 0) {
                            System.out.println("progress");
                        }
                    }
                    consumer.commitSync();
                }
            } catch (RuntimeException e) {
                report(e);
            }
        }

        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> assigned) {
            rebalances.incrementAndGet();
            partitions = assigned.size();
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> revoked) {}
    }
}
