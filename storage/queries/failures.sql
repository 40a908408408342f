-- Why trials failed, with the commonest reason first. The error is a JSON string.
SELECT study_name, value_json AS error, COUNT(*) AS trials
FROM studies
JOIN trials USING (study_id)
JOIN trial_user_attributes USING (trial_id)
WHERE state = 'FAIL' AND key = 'error'
GROUP BY study_name, value_json
ORDER BY COUNT(*) DESC, study_name;
