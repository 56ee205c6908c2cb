import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.connector.Task;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;
import org.apache.kafka.connect.source.ExactlyOnceSupport;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A source that counts up to a limit, and a sink that appends to a file. Both keep their place only in Kafka. */
public class Numbers {
    public static class Source extends SourceConnector {
        Map<String, String> config;

        public String version() { return "1"; }
        public ConfigDef config() { return new ConfigDef(); }
        public void start(Map<String, String> config) { this.config = config; }
        public void stop() {}
        public Class<? extends Task> taskClass() { return Counter.class; }
        public List<Map<String, String>> taskConfigs(int most) { return List.of(config); }
        public ExactlyOnceSupport exactlyOnceSupport(Map<String, String> config) { return ExactlyOnceSupport.SUPPORTED; }
    }

    public static class Counter extends SourceTask {
        static final Map<String, String> ORIGIN = Map.of("origin", "counter");
        long next, limit;

        public String version() { return "1"; }
        public void stop() {}

        public void start(Map<String, String> config) {
            limit = Long.parseLong(config.get("limit"));
            var offset = context.offsetStorageReader().offset(ORIGIN);
            next = offset == null ? 0 : (Long) offset.get("next");
        }

        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(10); // The pace leaves time for a kill before the limit.
            var records = new ArrayList<SourceRecord>();
            for (; records.size() < 100 && next < limit; next++) {
                records.add(new SourceRecord(ORIGIN, Map.of("next", next + 1), "numbers", Schema.STRING_SCHEMA, "%06d".formatted(next)));
            }
            return records;
        }
    }

    public static class Sink extends SinkConnector {
        Map<String, String> config;

        public String version() { return "1"; }
        public ConfigDef config() { return new ConfigDef(); }
        public void start(Map<String, String> config) { this.config = config; }
        public void stop() {}
        public Class<? extends Task> taskClass() { return Appender.class; }
        public List<Map<String, String>> taskConfigs(int most) { return List.of(config); }
    }

    public static class Appender extends SinkTask {
        Path file;

        public String version() { return "1"; }
        public void start(Map<String, String> config) { file = Path.of(config.get("file")); }
        public void stop() {}

        // Each line starts with its break, so one that a kill cuts short spoils no other.
        public void put(Collection<SinkRecord> records) {
            var lines = new StringBuilder();
            records.forEach(record -> lines.append('\n').append(record.value()));
            try {
                Files.writeString(file, lines, StandardOpenOption.APPEND);
            } catch (IOException e) {
                throw new UncheckedIOException(e);
            }
        }
    }
}
